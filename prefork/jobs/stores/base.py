"""What a store must do. It keeps jobs and their order, and decides nothing about attempts.

Each method is atomic, may be called from any thread, and raises only StoreError. A change on behalf
of a claim takes effect only while the job is active under that claim's token, so a late or repeated
one does nothing. Ids are well formed by the time they get here. No connection survives a fork.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from prefork.jobs.model import (
    Action,
    Batch,
    Claim,
    Demand,
    Entry,
    Event,
    Filter,
    Lease,
    Limit,
    LogRun,
    Order,
    Outcome,
    Record,
    ScheduleRow,
    Seen,
    State,
    Throughput,
    WorkerInfo,
)

FORMAT = 2
"""The version of what is stored. A store with a lower one is upgraded, and one with a higher refused."""

CHUNK = 2000
"""The most jobs that one call is given, or changes of its own accord."""

POLL = 1.0
"""Seconds after which an idle worker looks for jobs without having been woken."""

CREW_KEPT = 20
"""Seconds for which a crew of workers is still woken after one of them last went to sleep."""

RATE_SLACK = 0.02
"""Seconds by which a start under a rate may be late without putting off the next."""

EXPIRED = "Expired: it was still waiting when its time ran out."
LET_DOWN = "Job %s, which it waits for, %s."
ENDINGS = {"failed": "has failed", "cancelled": "was cancelled", "removed": "was removed"}

BUCKET = 5
HISTORY = 24 * 3600
"""Throughput is counted in buckets of so many seconds, and kept for so long."""

EVENTS_KEPT = 100_000
LISTENING = 600
"""Events are recorded only for so many seconds after someone last listened."""


def newer_format(where: str, found: int) -> str:
    return (
        f"The jobs in {where} are stored in format {found}, and this prefork reads only up to "
        f"{FORMAT}. Upgrade prefork."
    )


class Store(Protocol):
    def add(self, order: Order, entries: Sequence[Entry]) -> list[Record]:
        """Store jobs durably. An entry whose key an unfinished job of the task has yields that job.

        Jobs that come after others fail at once if one of those has failed, or is cancelled or gone.
        """

    def exchange(self, outcomes: Sequence[Outcome], demand: Demand | None = None) -> Batch:
        """Settle claims; then, given a demand, queue the jobs that are due, fail the expired, and claim."""

    def wait(self, timeout: float, interrupt: int) -> None:
        """Sleep until there may be work for the last demand, POLL at most, or until the descriptor is readable."""

    def report(self, claim: Claim, progress: float, message: str | None) -> None: ...

    def append_log(self, claim: Claim, line: str, most: int) -> int:
        """Add a line unless there are `most` already, and return how many there are (`most` if refused)."""

    def renew(self, leases: Sequence[Lease]) -> None: ...

    def held(self, worker: str) -> list[Claim]:
        """The worker's claims, without their arguments."""

    def lost(self, claims: Sequence[Claim]) -> list[Claim]:
        """Those that no longer hold: their jobs were cancelled, removed, settled or taken over."""

    def leave(self, worker: str) -> None:
        """Forget a worker and free its places under tasks' limits, unless it still has claims."""

    def workers(self) -> list[WorkerInfo]: ...

    def tidy(self, keep_for: float, keep_at_most: int) -> bool:
        """Queue some jobs that are due and remove some that are past keeping. True if more remain.

        A job that an unfinished one comes after is kept.
        """

    def change(self, action: Action, jobs: Sequence[Seen]) -> int:
        """Act on the jobs that are still as seen, and in a state that the action applies to. Returns how many.

        A retry passes over a job whose unique key is taken, or that is waiting for others. A job that
        comes after others waits again for those that are not complete.
        """

    def after(self, job_id: str) -> list[str]:
        """The jobs that this one comes after, in the order given."""

    def unmet(self, job_id: str, most: int) -> tuple[int, list[str]]:
        """How many of them it is still waiting for, and some of those."""

    def held_back(self, task: str, key: str, limit: Limit) -> float:
        """Seconds until the limit lets another job start; infinite if one has to end first."""

    def describe(self, tasks: Mapping[str, str]) -> None:
        """Keep a text about each task, for processes that lack its code."""

    def description(self, task: str) -> str | None: ...

    def timers(self) -> tuple[float, list[ScheduleRow]]:
        """The time now, and the periodic tasks."""

    def set_timer(
        self, task: str, old: str | None, new: str | None, job: tuple[Order, Entry] | None = None
    ) -> bool:
        """If the task's plan is still `old`, replace it and add the job. None stands for no plan."""

    def set_paused(self, task: str, paused: bool) -> None: ...

    def paused(self) -> list[str]: ...

    def get(self, ids: Sequence[str]) -> list[Record]:
        """Those that exist."""

    def scan(self, where: Filter, before: str | None, most: int) -> tuple[list[Record], str | None]:
        """Matches, newest first, from a bounded stretch of ids; and where to go on, unless at the end."""

    def log(self, job_id: str, offset: int, most: int) -> list[str]: ...

    def log_runs(self, job_id: str) -> list[LogRun]: ...

    def counts(self) -> list[tuple[str, State, int]]:
        """(task, state, count) wherever the count is above 0, in time that does not grow with it."""

    def throughput(self, seconds: int) -> tuple[float, list[Throughput]]:
        """The time now, and at least the recent buckets in which any job ended."""

    def listen(self) -> str:
        """Have events recorded for LISTENING seconds more, and return a cursor for the present."""

    def events(self, cursor: str) -> tuple[list[Event], str]: ...

    def close(self) -> None:
        """Drop connections. The next call makes new ones."""
