"""What a task can do while it runs: report progress and write to its log.

Neither ever fails the task: with the store down, the report is dropped.
"""

import logging
import math
import threading
import time
from contextvars import ContextVar

from prefork.errors import PreforkError
from prefork.jobs.codec import clip
from prefork.jobs.errors import StoreError
from prefork.jobs.model import Claim
from prefork.jobs.stores.base import Store

logger = logging.getLogger("prefork.jobs")

MAX_LINES = 10_000
MAX_LINE = 4000
REPORT_INTERVAL = 0.05


class RunningJob:
    """One attempt at a job, as its task sees it."""

    # Most jobs never report, so these cost nothing until one does.
    _percent = 0.0
    _message: str | None = None
    _reported_at = -math.inf
    _timer: threading.Timer | None = None
    _log_full = False

    def __init__(self, store: Store, claim: Claim) -> None:
        self._store = store
        self._claim = claim
        self._lock = threading.Lock()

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

    def progress(self, done: float, total: float = 100, message: str | None = None) -> None:
        """Publish how far the job has come. Cheap enough for an inner loop; the last call always shows."""
        with self._lock:
            self._percent = min(100.0, max(0.0, 100 * done / total)) if total else 100.0
            if message is not None:
                self._message = message
            if self._timer:
                return
            wait = self._reported_at + REPORT_INTERVAL - time.monotonic()
            if wait <= 0:
                self._report()
            else:
                self._timer = threading.Timer(wait, self.flush)
                self._timer.daemon = True
                self._timer.start()

    def log(self, line: object, *args: object) -> None:
        """Add a line to the job's log, with `%` formatting if there are `args`."""
        if self._log_full:
            return
        text = clip(str(line) % args if args else str(line), MAX_LINE)
        try:
            self._log_full = self._store.append_log(self._claim, text, MAX_LINES) >= MAX_LINES
            if self._log_full:
                self._store.append_log(self._claim, f"(The log ends at {MAX_LINES:,} lines.)", MAX_LINES + 1)
        except StoreError as error:
            logger.warning("A log line of job %s was dropped. %s", self.id, error)

    def flush(self) -> None:
        """Publish now the progress that was being held back."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
                self._timer = None
                self._report()

    def _report(self) -> None:
        message = None if self._message is None else clip(str(self._message), MAX_LINE)
        try:
            self._store.report(self._claim, round(self._percent, 2), message)
        except StoreError as error:
            logger.warning("The progress of job %s was dropped. %s", self.id, error)
        self._reported_at = time.monotonic()


running: ContextVar[RunningJob] = ContextVar("prefork.jobs.running")


class _NoJob(RunningJob):
    """Lets a task that reports progress be called as a plain function."""

    def __init__(self) -> None:
        pass

    def __bool__(self) -> bool:
        return False

    @property
    def _claim(self) -> Claim:  # type: ignore[override]
        raise PreforkError("No job is running here. In a task's own thread, pass current_job() along.")

    def progress(self, done: float, total: float = 100, message: str | None = None) -> None:
        pass

    def log(self, line: object, *args: object) -> None:
        pass

    def flush(self) -> None:
        pass


def current_job() -> RunningJob:
    """The job being run. Outside one, an object that is false and ignores reports."""
    return running.get(_NoJob())
