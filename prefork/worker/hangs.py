"""The worker's half of --timeout: showing that a loop is only busy, and interrupting a request that is stuck.

The master sends `system.HANG_SIGNAL` to an event loop that has long been silent, and to a worker whose clients it
has answered with 503, again and again until the worker recovers or is killed. A stuck request then gets:

    at once       RequestTimeout, or on an event loop LoopBlocked
    after 0.5 s   in a thread, which no signal can wake: the socket that it waits on is shut down
    after 1 s     RequestTimeout, unless it is still handling the first exception
                  in a thread that has still not woken: reporters are told by the log and by `sys.excepthook`
"""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from types import FrameType, TracebackType

from prefork import private
from prefork.log import logger
from prefork.process import exits, system
from prefork.process.interrupts import raise_in
from prefork.process.scoreboard import AWAITS, PULSE, STUCK_SINCE, THREAD, LanePage, Scoreboard

_WAKE_AFTER = 0.5
_INSIST_AFTER = 1.0
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class RequestTimeout(BaseException):
    """Like SystemExit, it passes a framework's `except Exception`, and reporters for WSGI look out for that."""

    def __str__(self) -> str:
        return "The request has outlasted --timeout."


class LoopBlocked(RequestTimeout, Exception):
    """Reporters for ASGI see only an `Exception`, since any other is usually a cancellation."""


@dataclass
class _Interruption:
    began: float
    position: tuple[int, int]  # where the thread stood then
    insisted: bool = False


class Hangs:
    """Make it in the main thread, where the signal's handler will run."""

    def __init__(self, board: Scoreboard) -> None:
        self._board = board
        self._interruptions: dict[int, _Interruption] = {}  # by thread
        self._sighting: tuple[float, object] = (0, None)  # when the loop fell silent, and the task seen since
        signal.signal(system.HANG_SIGNAL, self._on_signal)

    def _on_signal(self, _number: int, interrupted: FrameType | None) -> None:
        for page in self._board.lanes:
            thread = page.counts[THREAD]
            if page.last_alive > self._board.orders[STUCK_SINCE]:
                if page.counts[AWAITS]:
                    self._look_for_progress(page)
                continue
            frame = interrupted if thread == threading.get_ident() else private.frame_of(thread)
            # Our own code would be left in disorder. It is soon left anyway, unless it is waiting for work.
            if frame and not frame.f_code.co_filename.startswith(_PACKAGE):
                self._interrupt(thread, frame, LoopBlocked if page.counts[AWAITS] else RequestTimeout)

    def _look_for_progress(self, page: LanePage) -> None:
        """One turn of a loop may run thousands of tasks, and it shows life only between turns."""
        task = None
        with suppress(KeyError, RuntimeError):
            task = sys.modules["asyncio"].current_task()
        silent_since, seen = self._sighting
        if silent_since == page.last_alive and task is not seen:
            page.times[PULSE] = monotonic()
        self._sighting = (page.last_alive, task)

    def _interrupt(self, thread: int, frame: FrameType, first: type[RequestTimeout]) -> None:
        position = (id(frame), frame.f_lasti)
        if not (earlier := self._interruptions.get(thread)):
            self._interruptions[thread] = _Interruption(monotonic(), position)
            return raise_in(thread, first)
        if earlier.insisted or _is_about_timeout(private.exception_of(thread)):
            return
        waited = monotonic() - earlier.began
        asleep = thread != threading.get_ident() and position == earlier.position
        if waited >= _INSIST_AFTER:
            earlier.insisted = True
            if asleep:
                _report(_at(frame))
            exits.flush_streams()
            raise_in(thread, RequestTimeout)
        elif waited >= _WAKE_AFTER and asleep:
            _shut_sockets_of(frame)


def _is_about_timeout(error: BaseException | None) -> bool:
    while error and not isinstance(error, RequestTimeout):
        error = error.__context__
    return error is not None


def _shut_sockets_of(frame: FrameType) -> None:
    """The connections that a waiting function has in a variable, or its object in an attribute."""
    variables = dict(frame.f_locals)
    attributes = getattr(variables.get("self"), "__dict__", {})
    for each in (*variables.values(), *attributes.values()):
        if issubclass(type(each), socket.socket):
            with suppress(OSError):
                each.getpeername()  # A listener has none.
                socket.socket.shutdown(each, socket.SHUT_RDWR)  # not TLS's own, which drops its state


def _report(error: RequestTimeout) -> None:
    logger.error("A thread cannot be interrupted, so its worker will be killed", exc_info=error)
    if sys.excepthook is not sys.__excepthook__:
        with suppress(Exception):
            sys.excepthook(type(error), error, error.__traceback__)


def _at(frame: FrameType | None) -> RequestTimeout:
    """The exception as it would be, had it been raised in `frame`."""
    traceback = None
    while frame:
        traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno)
        frame = frame.f_back
    return RequestTimeout().with_traceback(traceback)
