"""One attempt at a job, and how it is stopped from outside without harm to its process.

A coroutine is cancelled. Plain code gets an exception: from the signal handler on the main thread, and
from the interpreter on any other, where it arrives only once the thread is back in Python. Either
happens once, and only inside the task's own call.
"""

import logging
import os
import threading
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import TYPE_CHECKING, Any

from prefork import log, private
from prefork.jobs.errors import JobStopped
from prefork.jobs.model import Claim
from prefork.process.interrupts import raise_in

if TYPE_CHECKING:
    import asyncio

_OUR_CODE = os.path.dirname(__file__) + os.sep
# These take locks and begin transactions, which an exception from nowhere could leave open.
_DELICATE = (_OUR_CODE + "stores", _OUR_CODE + "reports.py", *logging.__path__, *log.__path__)
_stopping = threading.RLock()


class Attempt:
    """`began` and `stopped_at` are monotonic times."""

    stopped_at: float | None = None
    _thread: int | None = None  # while it is in the task's call
    _task: "asyncio.Task[Any] | None" = None
    _struck = False

    def __init__(self, claim: Claim, began: float) -> None:
        self.claim = claim
        self.began = began

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            self._thread = threading.get_ident()
            return function(*args, **kwargs)
        finally:
            self._thread = None
            if self.stopped_at is not None:
                with _stopping:  # An exception may be on its way. It arrives by the next call at the latest.
                    _take_delivery()

    async def watch(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        try:
            self._task = asyncio.current_task()
            return await coroutine
        finally:
            self._task = None

    def stop(self, now: float, frame: FrameType | None) -> None:
        """Call this on the main thread, which is at `frame`, and again and again: the moment may be unfit."""
        with _stopping:
            self.stopped_at = self.stopped_at or now
            task, thread = self._task, self._thread
            if self._struck:
                return
            if task and not _is_running_here(task):
                self._struck = True
                task.get_loop().call_soon_threadsafe(task.cancel)
            elif task or thread == threading.get_ident():
                if not _is_delicate(frame):
                    self._struck = True
                    raise JobStopped
            elif thread and not _is_delicate(private.frame_of(thread)) and self._thread:
                self._struck = True
                raise_in(thread, JobStopped)


def _take_delivery() -> None:
    pass


def _is_running_here(task: "asyncio.Task[Any]") -> bool:
    import asyncio

    try:
        return asyncio.current_task() is task
    except RuntimeError:
        return False


def _is_delicate(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_code.co_filename.startswith(_DELICATE):
            return True
        frame = frame.f_back
    return False
