"""What a task can do while it runs: report progress, write to its log, and see the jobs that it came after."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from prefork.errors import PreforkError
from prefork.jobs.codec import clip
from prefork.jobs.errors import JobNotFound, StoreError, StoreUnfit
from prefork.jobs.job import Job
from prefork.jobs.model import Claim
from prefork.jobs.reports import Courier, deliver

if TYPE_CHECKING:
    from prefork.jobs.queue import Queue

A = TypeVar("A")
R = TypeVar("R")

MAX_LINE = 4000
READ_AT_ONCE = 200
READ_AHEAD = 32 << 20
"""The most characters that are read for a task that may never ask for them."""

_hiring = threading.Lock()


class RunningJob:
    """One attempt at a job, as its task sees it. Reporting never fails the task, nor holds it up."""

    # Most jobs never report, so these cost nothing until one does.
    _message: str | None = None
    _courier: Courier | None = None

    def __init__(self, queue: "Queue", claim: Claim) -> None:
        self._queue = queue
        self._claim = claim
        self._pid: int | None = os.getpid()  # None once the attempt is over

    @property
    def id(self) -> str:
        return self._claim.id

    @property
    def task(self) -> str:
        return self._claim.task

    @property
    def attempt(self) -> int:
        """1 for the first."""
        return self._claim.attempt

    @cached_property
    def after(self) -> list[Job[Any]]:
        """The jobs that this one came after, in the order given. Waits for a store that is down."""
        return self._read_earlier(math.inf)

    def read_ahead(self) -> None:
        """For the worker: read `after` now, when a wait for the store costs no timeout and blocks no event loop."""
        with suppress(JobNotFound, StoreUnfit):  # The task hears of these if it asks.
            if earlier := self._read_earlier(READ_AHEAD):
                self.after = earlier

    def progress(self, done: float, total: float = 100, message: str | None = None) -> None:
        """Publish how far the job has come. Cheap enough for an inner loop; the last call always shows."""
        percent = round(min(100.0, max(0.0, 100 * done / total)), 2) if total else 100.0
        if message is not None:
            self._message = clip(str(message), MAX_LINE)
        if courier := self._hire():
            courier.progress(percent, self._message)
        else:
            deliver(self._queue.store, self._claim, [], (percent, self._message))

    def log(self, line: object, *args: object) -> None:
        """Add a line to the job's log, with `%` formatting if there are `args`."""
        text = clip(str(line) % args if args else str(line), MAX_LINE)
        if courier := self._hire():
            courier.log(text)
        else:
            deliver(self._queue.store, self._claim, [text], None)

    def flush(self) -> None:
        """Wait until all that was reported has been stored."""
        if self._courier:
            courier, self._courier = self._courier, None
            courier.close()

    def end(self) -> None:
        """For the worker: the task has returned."""
        self._pid = None
        self.flush()

    def _read_earlier(self, room: float) -> list[Job[Any]]:
        """Nothing, if their arguments and results take more characters than there is `room` for."""
        store = self._queue.store
        ids = _patiently(store.after, self.id)
        found: dict[str, Job[Any]] = {}
        for start in range(0, len(ids), READ_AT_ONCE):
            for record in _patiently(store.get, ids[start : start + READ_AT_ONCE]):
                found[record.id] = Job(store, record, self._queue.definitions)
                room -= len(record.arguments) + len(record.result or "")
            if room < 0:
                return []
        if gone := [job_id for job_id in ids if job_id not in found]:
            raise JobNotFound(f"Job {gone[0]}, which this one comes after, has been removed.")
        return [found[job_id] for job_id in ids]

    def _hire(self) -> Courier | None:
        """None in a process that the task has forked, or a thread that outlives it: nobody would see those out."""
        if self._pid != os.getpid():
            return None
        if not self._courier:
            with _hiring:
                self._courier = self._courier or Courier(self._queue.store, self._claim)
        return self._courier


def _patiently(read: Callable[[A], R], argument: A) -> R:
    while True:
        try:
            return read(argument)
        except StoreUnfit:
            raise
        except StoreError:
            time.sleep(0.2)


running: ContextVar[RunningJob] = ContextVar("prefork.jobs.running")


class _NoJob(RunningJob):
    """Lets a task that reports progress be called as a plain function."""

    def __init__(self) -> None:
        pass

    def __bool__(self) -> bool:
        return False

    @property
    def after(self) -> list[Job[Any]]:
        return []

    @property
    def _claim(self) -> Claim:  # type: ignore[override]
        raise PreforkError("No job is running here. In a task's own thread, pass current_job() along.")

    def progress(self, done: float, total: float = 100, message: str | None = None) -> None:
        pass

    def log(self, line: object, *args: object) -> None:
        pass

    def flush(self) -> None:
        pass


_NO_JOB = _NoJob()


def current_job() -> RunningJob:
    """The job being run. Outside one, an object that is false and ignores reports."""
    return running.get(_NO_JOB)
