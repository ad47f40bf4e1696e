"""Logging to standard error, as text or JSON. `stream` does the writing, and `clock` tells the time.

In text, only a record's first line starts in the first column and control characters are escaped, so nothing that
a client sends can pass for a record.
"""

import atexit
import json
import logging
import os
import time
from collections.abc import Mapping

from prefork.log import clock
from prefork.log.stream import STDERR, Stream

logger = logging.getLogger("prefork")

_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*range(32), *range(127, 160), 0x2028, 0x2029)}
_ESCAPES |= {ord("\n"): "\n    ", ord("\t"): "\t"}
_COLOURS = {"DEBUG": 2, "INFO": 32, "WARNING": 33, "ERROR": 31, "CRITICAL": 31}

_stream: Stream | None = None  # this process's, once it is configured


class Handler(logging.Handler):
    """`role` says which process speaks. A record's `fields` attribute adds keys to its JSON form."""

    def __init__(self, role: str, as_json: bool, stream: Stream) -> None:
        super().__init__()
        self.role = role
        self.as_json = as_json
        self._stream = stream
        self._pid = os.getpid()
        self._colour = os.isatty(STDERR) and "NO_COLOR" not in os.environ

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = self.format(record)
        except Exception:
            self.handleError(record)
        else:
            self.write(record.levelname, record.name, message, getattr(record, "fields", {}))

    def write(self, level: str, name: str, message: str, fields: Mapping[str, object]) -> None:
        """Log without the cost of a `logging.LogRecord`."""
        self._stream.write(self.encode(level, name, message, fields))

    def encode(self, level: str, name: str, message: str, fields: Mapping[str, object]) -> bytes:
        now = time.time()
        second, millisecond = int(now), int(now % 1 * 1000)
        if self.as_json:
            stamp = f"{clock.utc_stamp(second)}.{millisecond:03}Z"
            known = {"time": stamp, "level": level.lower(), "logger": name, "process": self.role}
            line = json.dumps({**known, "pid": self._pid, "message": message, **fields}, default=str)
        else:
            if not message.isprintable():
                message = message.translate(_ESCAPES)
            label = f"\x1b[{_COLOURS.get(level, 0)}m{level:7}\x1b[0m" if self._colour else level.ljust(7)
            line = f"{clock.local_stamp(second)}.{millisecond:03} {label} [{self.role}] {message}"
        return (line + "\n").encode(errors="backslashreplace")


def configure(role: str, log_format: str, level: str) -> Handler:
    """Send prefork's records, and those of an app that sets up no logging, to standard error."""
    global _stream

    def loss_notice(count: int) -> bytes:
        message = f"Dropped {count} log lines, because standard error was not being read."
        return handler.encode("WARNING", logger.name, message, {"dropped": count})

    flush()
    _stream = Stream(loss_notice, write_through=role != "master")
    handler = Handler(role, log_format == "json", _stream)
    logger.handlers = [each for each in logger.handlers if not isinstance(each, Handler)] + [handler]
    logger.setLevel(level.upper())
    logger.propagate = False
    logging.lastResort = Handler(role, handler.as_json, _stream)
    logging.lastResort.setLevel(logging.WARNING)
    return handler


def flush() -> None:
    """Give waiting records their last chance. An exit does this itself, unless it is by `os._exit`."""
    if _stream:
        _stream.flush()


def give_up() -> int:
    """Flush for the last time. Returns the number of records that are lost, for another process to report."""
    return _stream.give_up() if _stream else 0


def _after_fork() -> None:
    if _stream:
        _stream.reset()


atexit.register(flush)
os.register_at_fork(after_in_child=_after_fork)


def revive() -> None:
    """Undo `dictConfig`, which by default disables each logger that it does not mention."""
    for name in ("prefork", "prefork.access"):
        logging.getLogger(name).disabled = False
