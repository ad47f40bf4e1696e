"""How a process that was forked ends: with the code, and the tidying up, that a whole program would have."""

import gc
import io
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from prefork import log

_inherited_files: list[io.IOBase] = []


def code_of(error: SystemExit) -> int:
    """The exit code that `sys.exit` was asked for. It is 0 only if success was meant, so never for 256."""
    if error.code is None or error.code == 0:
        return 0
    return (error.code & 0xFF or 1) if isinstance(error.code, int) else 1


def remember_files() -> None:
    """Call this before `gc.freeze`, which hides the files that are open from `end`."""
    _inherited_files[:] = _open_files()
    _flush(_inherited_files)  # or each child would write what is in their buffers now


def end(code: int) -> NoReturn:
    """Write out every buffer and exit, from any thread, leaving the heap as it is. Below 0, die by that signal."""
    try:
        _flush(_inherited_files + _open_files())
        flush_streams()
    finally:
        if code < 0:
            die_by(-code)
        os._exit(code)


def end_child(error: BaseException) -> NoReturn:
    """End a process that the app has forked, as a program ends when `error` reaches its top.

    Its files are left alone, as what is in their buffers is the parent's to write.
    """
    code = code_of(error) if isinstance(error, SystemExit) else 1
    try:
        if not (isinstance(error, SystemExit) and isinstance(error.code, int | None)):
            traceback.print_exception(error)
        flush_streams()
    finally:
        os._exit(code)


def flush_streams() -> None:
    """Standard output and error, and whatever C code or the log has buffered."""
    log.flush()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):  # The app may have closed it, or put anything in its place.
            if stream:
                stream.flush()
    with suppress(ImportError):
        import ctypes

        ctypes.CDLL(None).fflush(None)


def die_by(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _flush(files: list[io.IOBase]) -> None:
    for file in files:
        with suppress(Exception):
            if file.writable():
                file.flush()


def _open_files() -> list[io.IOBase]:
    # `isinstance` would wake lazy proxies, and checks an abstract class slowly.
    base = io.IOBase.__base__ or io.IOBase
    return [each for each in gc.get_objects() if issubclass(type(each), base)]
