"""Many jobs at once, for an operator: choosing them, changing them in batches, and explaining them."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from prefork.jobs.errors import InvalidJob
from prefork.jobs.identity import Outline
from prefork.jobs.job import Job, parse_version
from prefork.jobs.model import (
    APPLIES_TO,
    EVERY_TASK,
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
NAMED = 20
"""How many of the jobs that one waits for are named."""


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


class Waiting(NamedTuple):
    """Why a job has not begun. `text` completes "It is waiting for …", and `jobs` names some of those."""

    reason: Literal["jobs", "time", "pause", "worker", "limit", "turn"]
    text: str
    jobs: tuple[str, ...] = ()


def explain(queue: "Queue", jobs: Iterable[Job[Any]]) -> dict[str, Waiting]:
    store = queue.store
    paused, staffed = cache(queue.paused), cache(queue.live_tasks)

    @cache
    def in_line(task: str, key: str | None) -> Waiting:
        if {task, EVERY_TASK} & set(paused()):
            return Waiting("pause", f"{'the queue' if EVERY_TASK in paused() else 'its task'} to be resumed")
        if task not in staffed():
            return Waiting("worker", f"a worker that has the task {task}")
        outline = Outline.decode(store.description(task))
        if outline.limit and (
            seconds := store.held_back(task, key or "" if outline.key else "", outline.limit)
        ):
            limit = f"{outline.concurrency} at once" if seconds == math.inf else outline.rate
            return Waiting(
                "limit", f"its limit of {limit}" + (f" for {outline.key} {key}" if outline.key else "")
            )
        return Waiting("turn", "its turn")

    found = {}
    for job in jobs:
        if job.state == "queued":
            found[job.id] = in_line(job.task, job.record.key)
        elif job.state == "delayed" and job.run_at is None:
            count, ids = store.unmet(job.id, NAMED)
            found[job.id] = Waiting(
                "jobs", f"{count:,} of the {job.record.awaits:,} jobs before it", tuple(ids)
            )
        elif job.state == "delayed":
            found[job.id] = Waiting("time", "its next attempt" if job.attempts else "its time")
    return found


class Failures(NamedTuple):
    """Failed jobs of one task whose errors differ only in numbers, ids, addresses and quoted text.

    `error` is the newest one's, and `search` is the start that they all have in common. `kind` names
    the group, and stays the same as jobs come and go.
    """

    task: str
    error: str
    jobs: int
    newest: str
    last_at: float
    search: str
    kind: str


_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S+@\S+|[\w-]*\d[\w-]*""")


def group_failures(jobs: Iterable[Job[Any]]) -> list[Failures]:
    """The largest group comes first."""
    groups: dict[str, Failures] = {}
    for job in jobs:
        error, ended = (job.error or "")[:300], job.finished_at or 0.0
        kind, _, rest = error.partition(": ") if re.match(r"\w+: ", error) else ("", "", error)
        name = "\n".join((job.task, kind, _PARTICULARS.sub("", rest)))
        old = groups.get(name) or Failures(job.task, error, 0, job.id, ended, error, name)
        common = os.path.commonprefix([old.search, error])  # noqa: RUF071 - these are not paths
        groups[name] = old._replace(jobs=old.jobs + 1, last_at=max(old.last_at, ended), search=common)
    return sorted(groups.values(), key=lambda group: -group.jobs)
