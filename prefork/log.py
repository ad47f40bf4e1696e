"""Logging to standard error, as text or JSON.

A record is written whole, whichever processes share the stream. In text, only a record's first line starts in
the first column and control characters are escaped, so nothing that a client sends can pass for a record.
"""

import fcntl
import json
import logging
import os
import select
import stat
import threading
import time
from collections.abc import Mapping
from functools import lru_cache

logger = logging.getLogger("prefork")

_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*range(32), *range(127, 160), 0x2028, 0x2029)}
_ESCAPES |= {ord("\n"): "\n    ", ord("\t"): "\t"}
_COLOURS = {"DEBUG": 2, "INFO": 32, "WARNING": 33, "ERROR": 31, "CRITICAL": 31}
_STDERR = 2
_among_threads = threading.RLock()
os.register_at_fork(after_in_child=_among_threads._at_fork_reinit)  # type: ignore[attr-defined]


@lru_cache(maxsize=1)
def _stamp(second: int, as_json: bool) -> str:
    if as_json:
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


class Handler(logging.Handler):
    """`role` says which process speaks. A record's `fields` attribute adds keys to its JSON form."""

    def __init__(self, role: str, as_json: bool) -> None:
        super().__init__()
        self.role = role
        self.as_json = as_json
        self._pid = os.getpid()
        self._colour = os.isatty(_STDERR) and "NO_COLOR" not in os.environ
        # The kernel keeps a write to a file or terminal in one piece, but splits a long one to a pipe or socket.
        mode = os.fstat(_STDERR).st_mode
        self._write = _write_alone if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) else _write_all

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = self.format(record)
        except Exception:
            self.handleError(record)
        else:
            self.write(record.levelname, record.name, message, getattr(record, "fields", {}))

    def write(self, level: str, name: str, message: str, fields: Mapping[str, object]) -> None:
        now = time.time()
        stamp = f"{_stamp(int(now), self.as_json)}.{int(now % 1 * 1000):03}"
        if self.as_json:
            known = {"time": stamp + "Z", "level": level.lower(), "logger": name, "process": self.role}
            line = json.dumps({**known, "pid": self._pid, "message": message, **fields}, default=str)
        else:
            if not message.isprintable():
                message = message.translate(_ESCAPES)
            label = f"\x1b[{_COLOURS.get(level, 0)}m{level:7}\x1b[0m" if self._colour else level.ljust(7)
            line = f"{stamp} {label} [{self.role}] {message}"
        data = (line + "\n").encode(errors="backslashreplace")
        try:
            self._write(data)
        except OSError:
            pass  # A full disk or a closed pipe costs the record, not the request.


def _write_alone(data: bytes) -> None:
    with _among_threads:  # The kernel's lock belongs to the whole process.
        locked = _lock_stream()
        try:
            _write_all(data)
        finally:
            if locked:
                fcntl.lockf(_STDERR, fcntl.LOCK_UN)


def _lock_stream() -> bool:
    # Never wait for good: the holder may be a stopped process that only we can replace.
    for attempt in range(200):
        try:
            fcntl.lockf(_STDERR, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            time.sleep(attempt * 0.0001)
        except OSError:
            break
        else:
            return True
    return False


def _write_all(data: bytes) -> None:
    while data:
        try:
            data = data[os.write(_STDERR, data) :]
        except BlockingIOError:  # Another holder of this stream made it non-blocking.
            select.select((), (_STDERR,), ())


def configure(role: str, log_format: str, level: str) -> Handler:
    """Send prefork's records, and those of an app that sets up no logging, to standard error."""
    handler = Handler(role, log_format == "json")
    logger.handlers = [each for each in logger.handlers if not isinstance(each, Handler)] + [handler]
    logger.setLevel(level.upper())
    logger.propagate = False
    logging.lastResort = Handler(role, handler.as_json)
    logging.lastResort.setLevel(logging.WARNING)
    return handler


def revive() -> None:
    """Undo `dictConfig`, which by default disables each logger that it does not mention."""
    for name in ("prefork", "prefork.access"):
        logging.getLogger(name).disabled = False
