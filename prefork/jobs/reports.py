"""Carries a job's progress and log lines to the store, on a thread, so that no store can hold the job up.

The job waits a moment for a report that has none ahead of it. So with a healthy store, a line is there
before the job goes on, and perhaps crashes. With a stalled one it loses that moment once.
"""

import logging
import math
import threading
import time
from collections import deque

from prefork.jobs.errors import StoreError
from prefork.jobs.model import Claim
from prefork.jobs.stores.base import Store

logger = logging.getLogger("prefork.jobs")

MAX_LINES = 10_000
REPORT_INTERVAL = 0.05
RETRY_INTERVAL = 0.2
MOMENT = 0.02

Report = tuple[float, str | None]
"""A percentage and a message."""


class Courier:
    def __init__(self, store: Store, claim: Claim) -> None:
        self._store = store
        self._claim = claim
        self._changed = threading.Condition()
        self._lines: list[str] = []
        self._room = MAX_LINES
        self._progress: Report | None = None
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
            self._deliver(deque(lines), progress)

    def _deliver(self, lines: deque[str], progress: Report | None) -> None:
        """Tries for as long as the job runs. After that its outcome must not wait, since a full store takes those."""
        while True:
            last_try = self._closed
            try:
                has_room = _write(self._store, self._claim, lines, progress)
                break
            except StoreError as error:
                if last_try:
                    _warn(self._claim, error)
                    return
            with self._changed:
                self._changed.wait_for(lambda: self._closed, RETRY_INTERVAL)
                lines += self._lines
                progress, self._progress, self._lines = self._progress or progress, None, []
        if not has_room:
            with self._changed:
                self._room = 0


def deliver(store: Store, claim: Claim, lines: list[str], progress: Report | None) -> None:
    """One try, for a caller that has no courier."""
    try:
        _write(store, claim, deque(lines), progress)
    except StoreError as error:
        _warn(claim, error)


def _write(store: Store, claim: Claim, lines: deque[str], progress: Report | None) -> bool:
    """Takes each line out of `lines` once it is stored. Returns whether the log has room for more."""
    if progress:
        store.report(claim, *progress)
    while lines:
        if store.append_log(claim, lines[0], MAX_LINES) >= MAX_LINES:
            store.append_log(claim, f"(The log ends at {MAX_LINES:,} lines.)", MAX_LINES + 1)
            return False
        lines.popleft()
    return True


def _warn(claim: Claim, error: StoreError) -> None:
    logger.warning("Progress or log lines of job %s were dropped. %s", claim.id, error)
