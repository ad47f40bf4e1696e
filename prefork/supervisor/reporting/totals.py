"""Counts since the server started: what the living workers' scoreboards say, plus what the dead ones' last said.

A scoreboard outlives its worker, so the totals are exact however that ended, and they never fall.
"""

from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from operator import add

from prefork.lending.refusals import Cause
from prefork.process.scoreboard import BOUNDS, QUEUED, SPENT, TASKS
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor

RESTART_CAUSES = ("crash", "boot", "exit", "timeout", "cancel", "requests", "memory", "age", "reload")


@dataclass
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0.0

    def add(self, counts: Iterable[int], seconds: float) -> None:
        self.counts = list(map(add, self.counts, counts))
        self.seconds += seconds


@dataclass
class Counts:
    statuses: Counter[int] = field(default_factory=Counter)
    refusals: Counter[Cause] = field(default_factory=Counter)  # by workers; the desk counts its own
    latency: Histogram = field(default_factory=Histogram)
    queue_time: Histogram = field(default_factory=Histogram)
    jobs: int = 0

    def add_worker(self, child: Child) -> None:
        # Until it is ready, a worker has answered only its own --reload-check.
        pool = child.record.pool
        if (pool.auxiliary and not pool.lasting) or not child.record.was_ready:
            return
        for page in child.board.lanes:
            self.jobs += page.counts[TASKS]
            if pool.name in ("http", "front"):
                self.statuses.update({status: n for status, n in enumerate(page.statuses) if n})
                self.refusals.update({cause: page.refusals[cause] for cause in Cause})
                self.latency.add(page.latency, page.times[SPENT])
            if pool.name == "http":
                self.queue_time.add(page.queue_time, page.times[QUEUED])


class Totals:
    def __init__(self, supervisor: Supervisor) -> None:
        self.restarts: Counter[tuple[str, str]] = Counter()  # by pool and cause
        self.reloads = {"succeeded": 0, "failed": 0}
        self._supervisor = supervisor
        self._of_the_dead = Counts()
        supervisor.on("exit", self._on_exit)
        supervisor.on("reloaded", self._on_reloaded)

    def read(self) -> Counts:
        counts = deepcopy(self._of_the_dead)
        for child in self._supervisor.children.values():
            counts.add_worker(child)
        return counts

    def _on_exit(self, child: Child, _status: object) -> None:
        self._of_the_dead.add_worker(child)
        record = child.record
        if (
            record.cause
            and record.cause in RESTART_CAUSES
            and (record.pool.lasting or not record.pool.auxiliary)
        ):
            self.restarts[record.slot.pool, record.cause] += 1

    def _on_reloaded(self, _release: object, failure: str | None) -> None:
        self.reloads["failed" if failure else "succeeded"] += 1
