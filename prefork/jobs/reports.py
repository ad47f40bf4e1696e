"""Carries a job's progress and log lines to the store, on a thread, so that no store can hold the job up.

The job waits a moment for a report that has none ahead of it. So with a healthy store, a line is there
before the job goes on, and perhaps crashes. With a stalled one it loses that moment once.
"""

import logging
import math
import threading
import time

from prefork.jobs.errors import StoreError
from prefork.jobs.model import Claim
from prefork.jobs.stores.base import Store

logger = logging.getLogger("prefork.jobs")

MAX_LINES = 10_000
REPORT_INTERVAL = 0.05
MOMENT = 0.02


class Courier:
    def __init__(self, store: Store, claim: Claim) -> None:
        self._store = store
        self._claim = claim
        self._changed = threading.Condition()
        self._lines: list[str] = []
        self._room = MAX_LINES
        self._progress: tuple[float, str | None] | None = None
        self._progress_due = -math.inf
        self._writing = self._closed = False
        self._thread = threading.Thread(target=self._run, name="prefork-job-reports", daemon=True)
        self._thread.start()

    def log(self, line: str) -> None:
        with self._changed:
            if self._room > 0:
                self._room -= 1
                ahead = self._is_busy()
                self._lines.append(line)
                self._send(wait=not ahead)

    def progress(self, percent: float, message: str | None) -> None:
        with self._changed:
            ahead, replaces = self._is_busy(), self._progress is not None
            self._progress = percent, message
            if not replaces:
                self._send(wait=not ahead)

    def close(self) -> None:
        """Wait until all has been stored, or dropped."""
        with self._changed:
            self._closed, self._progress_due = True, -math.inf
            self._changed.notify_all()
        self._thread.join()

    def _send(self, wait: bool) -> None:
        self._changed.notify_all()
        if wait:
            self._changed.wait_for(lambda: not self._is_busy(), MOMENT)

    def _is_busy(self) -> bool:
        return bool(
            self._writing or self._lines or (self._progress and time.monotonic() >= self._progress_due)
        )

    def _run(self) -> None:
        while True:
            with self._changed:
                self._writing = False
                self._changed.notify_all()
                while not self._is_busy():
                    if self._closed:
                        return
                    self._changed.wait(self._progress_due - time.monotonic() if self._progress else None)
                lines, self._lines, progress, self._writing = self._lines, [], None, True
                if self._progress and time.monotonic() >= self._progress_due:
                    progress, self._progress = self._progress, None
                    self._progress_due = -math.inf if self._closed else time.monotonic() + REPORT_INTERVAL
            if not deliver(self._store, self._claim, lines, progress):
                with self._changed:
                    self._room = 0


def deliver(store: Store, claim: Claim, lines: list[str], progress: tuple[float, str | None] | None) -> bool:
    """Returns whether the log has room for more."""
    try:
        if progress:
            store.report(claim, *progress)
        for line in lines:
            if store.append_log(claim, line, MAX_LINES) >= MAX_LINES:
                store.append_log(claim, f"(The log ends at {MAX_LINES:,} lines.)", MAX_LINES + 1)
                return False
    except StoreError as error:
        logger.warning("Progress or log lines of job %s were dropped. %s", claim.id, error)
    return True
