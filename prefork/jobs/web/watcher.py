"""Follows any number of jobs from one thread, with one look at the store for all of them.

The thread exists only while something is watched. An outage is sat out in silence: the job will
carry on afterwards, and so will its watchers.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from prefork.jobs import Job, Queue, StoreError

INTERVAL = 0.05
LOAD = 0.05
"""The most of its time that the thread spends looking. With very many jobs, it looks less often."""


@dataclass(eq=False)
class Watch:
    """`changed` is called on the watcher's thread, with None if the job has been removed."""

    job: Job[Any]
    changed: Callable[[Job[Any] | None], None]


class Watcher:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._watches: set[Watch] = set()
        self._lock = threading.Lock()
        self._running = False

    def add(self, watch: Watch) -> None:
        """The watch ends by itself when its job is done or gone."""
        with self._lock:
            self._watches.add(watch)
            if not self._running:
                threading.Thread(target=self._run, name="prefork-job-watcher", daemon=True).start()
                self._running = True

    def discard(self, watch: Watch) -> None:
        with self._lock:
            self._watches.discard(watch)

    def _run(self) -> None:
        pause = INTERVAL
        while True:
            time.sleep(pause)
            with self._lock:
                watches = list(self._watches)
                if not watches:
                    self._running = False
                    return
            began = time.perf_counter()
            try:
                self._look(watches)
                pause = min(max(INTERVAL, (time.perf_counter() - began) / LOAD), 1.0)
            except StoreError:
                pause = 0.5

    def _look(self, watches: list[Watch]) -> None:
        jobs = self._queue.get_many({watch.job.id for watch in watches})
        for watch in watches:
            job = jobs.get(watch.job.id)
            if job is None or job.done:
                self.discard(watch)
                watch.changed(job)
            elif _shown(job) != _shown(watch.job):
                watch.job = job
                watch.changed(job)


def _shown(job: Job[Any]) -> tuple[object, ...]:
    return job.state, job.progress, job.message, job.error
