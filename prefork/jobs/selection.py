"""Many jobs at once, for an operator: choosing them, and changing them in batches."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from prefork.jobs.errors import InvalidJob
from prefork.jobs.job import parse_version
from prefork.jobs.model import (
    APPLIES_TO,
    SECRET_DIGITS,
    SERIAL_DIGITS,
    Action,
    Seen,
    State,
    is_id,
    serial_of,
)
from prefork.jobs.stores.base import CHUNK

if TYPE_CHECKING:
    from prefork.jobs.queue import Queue

BATCH = 1000


class Tally(NamedTuple):
    """`cursor` leaves out whatever is enqueued after the count, and is None if there is nothing to do."""

    jobs: int
    cursor: str | None


class Step(NamedTuple):
    """One batch. Unless `cursor` is None there may be more, even after a batch that found nothing."""

    found: int
    changed: int
    cursor: str | None


class Selection:
    """The jobs that match a filter. Each is changed only if it is still as the filter found it."""

    def __init__(self, queue: "Queue", state: State | None, task: str | None, search: str | None) -> None:
        self._queue = queue
        self._state = state
        self._task = task or None
        self._search = search or None

    def count(self, action: Action | None = None) -> Tally:
        """How many match, and are in a state that the action applies to. Only a search has to look at them."""
        states = applies_to(action or "remove")
        self._queue.page(self._state, limit=1)  # It checks the state.
        newest = self._queue.page(limit=1).jobs
        if not newest:
            return Tally(0, None)
        cursor = f"{serial_of(newest[0].id) + 1:0{SERIAL_DIGITS}x}" + "0" * SECRET_DIGITS
        if self._search:
            jobs = self._queue.jobs(self._state, task=self._task, search=self._search)
            count = sum(job.state in states for job in jobs)
        else:
            counts = self._queue.counts(self._task)
            count = sum(counts[state] for state in states if self._state in (None, state))
        return Tally(count, cursor if count else None)

    def step(self, action: Action, cursor: str | None = None, *, as_of: float = math.inf) -> Step:
        """Change one batch, in bounded time. It goes from new to old, so no job is met twice.

        A job that came to match by starting or ending after `as_of`, by the store's clock, is passed over.
        """
        states = applies_to(action)
        jobs, cursor = self._queue.page(
            self._state, task=self._task, search=self._search, cursor=cursor, limit=BATCH
        )
        found = [Seen.of(job.record) for job in jobs if job.state in states]
        # A job that is picked whatever its state may have moved on meanwhile; only a retry could do harm then.
        if self._state is None and action != "retry":
            found = [Seen(each.id) for each in found]
        found = [each for each in found if each.moment <= as_of]
        return Step(len(found), self._queue.store.change(action, found) if found else 0, cursor)

    def apply(self, action: Action) -> int:
        """Change them all, and return how many."""
        _, changed, cursor = self.step(action)
        while cursor:
            _, more, cursor = self.step(action, cursor)
            changed += more
        return changed


def applies_to(action: Action) -> tuple[State, ...]:
    if action not in APPLIES_TO:
        raise InvalidJob(f"{action!r} is not an action. Choose from {', '.join(APPLIES_TO)}.")
    return APPLIES_TO[action]


def batches(jobs: Iterable[str] | Mapping[str, str]) -> Iterator[list[Seen]]:
    """From ids, or versions by id. What is no id is left out, as a job that does not exist would be."""
    ids = [job_id for job_id in jobs if isinstance(job_id, str) and is_id(job_id)]
    versions = jobs if isinstance(jobs, Mapping) else None
    seen = iter(
        [parse_version(each, versions[each]) if versions else Seen(each) for each in dict.fromkeys(ids)]
    )
    while batch := list(islice(seen, CHUNK)):
        yield batch
