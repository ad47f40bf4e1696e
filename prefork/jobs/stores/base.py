"""What a store must do. It keeps jobs and their order, and decides nothing about attempts.

Each method is atomic, may be called from any thread, and raises only StoreError. A change on behalf
of a claim takes effect only while the job is active under that claim's token, so a late or repeated
one does nothing. Ids are well formed by the time they get here. No connection survives a fork.
"""

from collections.abc import Sequence
from typing import Protocol

from prefork.jobs.model import (
    Batch,
    Claim,
    Demand,
    Entry,
    Event,
    Filter,
    Lease,
    Order,
    Outcome,
    Record,
    State,
    Throughput,
    WorkerInfo,
)

FORMAT = 1
"""The version of what is stored. A store with a higher one is refused."""

CHUNK = 2000
"""The most jobs that one call is given, or changes of its own accord."""

POLL = 1.0
"""Seconds after which an idle worker looks for jobs without having been woken."""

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
        """Store jobs durably. An entry whose key an unfinished job of the task has yields that job."""

    def exchange(self, outcomes: Sequence[Outcome], demand: Demand | None = None) -> Batch:
        """Settle claims; then, given a demand, queue the delayed jobs that are due and claim."""

    def wait(self, timeout: float, interrupt: int) -> None:
        """Sleep until there may be work, POLL at most, or until the descriptor is readable."""

    def report(self, claim: Claim, progress: float, message: str | None) -> None: ...

    def append_log(self, claim: Claim, line: str, most: int) -> int:
        """Add a line unless there are `most` already, and return how many there are (`most` if refused)."""

    def renew(self, leases: Sequence[Lease]) -> None: ...

    def held(self, worker: str) -> list[Claim]:
        """The worker's claims, without their arguments."""

    def holds(self, claim: Claim) -> bool: ...

    def leave(self, worker: str) -> None:
        """Forget a worker and free its place under a task's limit, unless it still has claims."""

    def workers(self) -> list[WorkerInfo]: ...

    def tidy(self, keep_for: float, keep_at_most: int) -> bool:
        """Queue some jobs that are due and remove some that are past keeping. True if more remain."""

    def cancel(self, ids: Sequence[str]) -> int:
        """Cancel those that are unfinished, and return how many."""

    def retry(self, ids: Sequence[str], states: Sequence[State]) -> int:
        """Queue afresh those in one of the states whose unique key is free, and return how many."""

    def remove(self, ids: Sequence[str], states: Sequence[State]) -> int: ...

    def set_paused(self, task: str, paused: bool) -> None: ...

    def paused(self) -> list[str]: ...

    def get(self, ids: Sequence[str]) -> list[Record]:
        """Those that exist."""

    def scan(self, where: Filter, before: str | None, most: int) -> tuple[list[Record], str | None]:
        """Matches, newest first, from a bounded stretch of ids; and where to go on, unless at the end."""

    def log(self, job_id: str, offset: int, most: int) -> list[str]: ...

    def counts(self) -> list[tuple[str, State, int]]:
        """(task, state, count) wherever the count is above 0, in time that does not grow with it."""

    def throughput(self, seconds: int) -> tuple[float, list[Throughput]]:
        """The time now, and at least the recent buckets in which any job ended."""

    def listen(self) -> str:
        """Have events recorded for LISTENING seconds more, and return a cursor for the present."""

    def events(self, cursor: str) -> tuple[list[Event], str]: ...

    def close(self) -> None:
        """Drop connections. The next call makes new ones."""
