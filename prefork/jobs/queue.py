"""The queue: its tasks, and everything that can be asked of its jobs.

Making one opens nothing, so it is safe at import, before a fork. It may be shared between threads.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from prefork.jobs.codec import clip
from prefork.jobs.context import running
from prefork.jobs.definition import Definition, TaskOptions
from prefork.jobs.errors import InvalidJob, StoreError
from prefork.jobs.failures import Failures, group_failures
from prefork.jobs.hooks import Hooks
from prefork.jobs.identity import Outline
from prefork.jobs.inline import run_inline
from prefork.jobs.job import Job
from prefork.jobs.model import (
    EVERY_TASK,
    STATES,
    Action,
    Entry,
    Event,
    Filter,
    Order,
    State,
    Throughput,
    WorkerInfo,
    is_id,
    totals,
)
from prefork.jobs.rules import CRASH_ATTEMPTS, Seconds, at_least_one, seconds
from prefork.jobs.schedules import Schedule
from prefork.jobs.search import Search
from prefork.jobs.selection import Selection, applies_to, batches
from prefork.jobs.stores import INLINE_URL, given_url, open_store, resolve_url, without_password
from prefork.jobs.stores.base import BUCKET, CHUNK, HISTORY, LISTENING, Store
from prefork.jobs.task import MAX_NAME, Options, Task
from prefork.jobs.waiting import Waiting, explain

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

SEARCH_BUDGET = 0.04
EVENT_POLL = 0.02
OUTLINE_KEPT = 2.0
CHUNK_SIZE = 16 << 20
"""The most characters of arguments in one transaction, which keeps everyone else waiting."""


class Page(NamedTuple):
    """Jobs, newest first. Unless `cursor` is None there may be more, even after a short page."""

    jobs: list[Job[Any]]
    cursor: str | None


class AllOptions(TaskOptions, Options, total=False):
    pass


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class Queue:
    """`url` defaults to PREFORK_JOBS_URL, and then to prefork-jobs.db in the current directory.

    A host that has been silent for `lease` loses its jobs to the others. Finished jobs are kept for
    `keep_for`, and no more than `keep_at_most` in each of the three final states.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        lease: Seconds = 15,
        keep_for: Seconds = timedelta(days=7),
        keep_at_most: int = 100_000,
    ) -> None:
        self.url = resolve_url(url)
        self.given_url = given_url(url)
        self.lease = seconds("lease", lease, positive=True)
        self.keep_for = seconds("keep_for", keep_for)
        self.keep_at_most = at_least_one("keep_at_most", keep_at_most)
        self.tasks: dict[str, Task[..., Any]] = {}
        self.definitions: dict[str, Definition] = {}
        self.hooks = Hooks()
        # By URL and task, each with when it was in the store.
        self._outlines: dict[tuple[str, str], tuple[Outline, float]] = {}

    def __repr__(self) -> str:
        return f"<Queue {self.location}>"

    @property
    def location(self) -> str:
        """The URL, fit to be shown."""
        return without_password(self.url)

    @cached_property
    def store(self) -> Store:
        return open_store(self.url)

    def close(self) -> None:
        """Drop this process's connections. The queue makes new ones if it is used again."""
        if "store" in vars(self):
            self.store.close()

    # Producing

    @overload
    def task(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[AllOptions]) -> Decorator: ...
    def task(self, function: Callable[..., Any] | None = None, /, **options: Unpack[AllOptions]) -> Any:
        """Make a function a task."""
        if unknown := options.keys() - AllOptions.__annotations__.keys():
            raise InvalidJob(
                f"'{min(unknown)}' is not an option. Choose from {', '.join(AllOptions.__annotations__)}."
            )
        of_jobs: Any = {name: value for name, value in options.items() if name in Options.__annotations__}
        if options.get("retry_on"):
            of_jobs.setdefault("attempts", CRASH_ATTEMPTS)

        def register(function: Callable[..., Any]) -> Task[..., Any]:
            if not callable(function):
                raise InvalidJob(f"@queue.task goes on a function. To name it, write name={function!r}.")
            name = options.get("name") or function.__name__
            definition = Definition(name, function, options, options.get("unique", False))
            task: Task[..., Any] = Task(self, name, definition).options(**of_jobs)
            if name in self.definitions and not definition.is_same_as(self.definitions[name]):
                raise InvalidJob(f"Two tasks are called '{name}'. Give one of them another with name=.")
            self.tasks[name], self.definitions[name] = task, definition
            return task

        return register if function is None else register(function)

    def on(self, event: Literal["start", "stop"]) -> Callable[[F], F]:
        """Have each job worker call a function, plain or async, before its first job or after its last."""
        hooks = self.hooks.at(event)

        def register(function: F) -> F:
            hooks.append(function)
            return function

        return register

    def around(self, generator: F) -> F:
        """Run each job at a generator's `yield`. It is given the running job, if it takes an argument."""
        self.hooks.wrap_jobs_in(generator)
        return generator

    def named(self, name: str) -> Task[..., Any]:
        """A task by its name, for a producer that may not have its code."""
        return self.tasks.get(name) or Task(self, name, None)

    def outline(self, name: str, *, needed: bool) -> Outline:
        """From the task's code, and then shared through the store if keys depend on it; or else from the store."""
        known = self._outlines.get((self.url, name))
        if task := self.definitions.get(name):
            if not known and (needed or task.outline.unique or task.key):
                self.store.describe({name: task.outline.encode()})
                self._outlines[self.url, name] = task.outline, time.monotonic()
            return task.outline
        if not known or time.monotonic() - known[1] > OUTLINE_KEPT or (needed and not known[0].names):
            known = self._outlines[self.url, name] = (
                Outline.decode(self.store.description(name)),
                time.monotonic(),
            )
        return known[0]

    def enqueue(self, name: str, /, *args: Any, **kwargs: Any) -> Job[Any]:
        return self.named(name).enqueue(*args, **kwargs)

    def submit(self, order: Order, entries: Sequence[Entry]) -> list[Job[Any]]:
        """Store jobs that a Task has checked."""
        store = self.store
        inline = self.url == INLINE_URL
        if inline:
            order = order._replace(delay=0.0, run_at=None)
        elif enqueuer := running.get(None):
            order = order._replace(enqueuer=enqueuer.id)
        jobs: list[Job[Any]] = []
        for chunk in _entry_chunks(entries, len(order.after)) if len(entries) != 1 else (entries,):
            try:
                for record in store.add(order, chunk):
                    jobs.append(Job(store, record, self.definitions))
            except StoreError as error:
                if not jobs:
                    raise
                raise StoreError(f"{error} The first {len(jobs):,} of the jobs were stored.") from error
        if inline:
            run_inline(self)
            for job in jobs:
                job.refresh()
        return jobs

    @contextmanager
    def inline(self) -> Iterator[Self]:
        """For tests: within the block, jobs are kept in memory and run during `enqueue`."""
        url, store = self.url, vars(self).pop("store", None)
        self.url = INLINE_URL
        try:
            yield self
        finally:
            self._outlines = {
                place: known for place, known in self._outlines.items() if place[0] != INLINE_URL
            }
            self.url = url
            vars(self).pop("store", None)
            if store:
                self.store = store

    # Looking

    def get(self, job_id: str) -> Job[Any] | None:
        return self.get_many([job_id]).get(job_id)

    async def aget(self, job_id: str) -> Job[Any] | None:
        import asyncio

        return await asyncio.to_thread(self.get, job_id)

    def get_many(self, ids: Iterable[str]) -> dict[str, Job[Any]]:
        """Those that exist, by id."""
        store = self.store
        return {
            record.id: Job(store, record, self.definitions)
            for batch in batches(list(ids))
            for record in store.get([each.id for each in batch])
        }

    def page(
        self,
        state: State | None = None,
        *,
        task: str | None = None,
        search: str | None = None,
        cursor: str | None = None,
        limit: int = 50,
    ) -> Page:
        """One page, in bounded time: a search that finds little returns early, with a cursor to go on from.

        `search` is a job's id or its start, or text in its call, unique key, message, result or error.
        """
        if state is not None and state not in STATES:
            raise InvalidJob(f"{state!r} is not a state. Choose from {', '.join(STATES)}.")
        if cursor is not None and not is_id(cursor):
            raise InvalidJob("That cursor does not come from a page. Leave it out to start at the top.")
        limit = min(at_least_one("limit", limit), CHUNK)
        if search and (job := self.get(search)):
            fits = state in (None, job.state) and task in (None, job.task) and job.id < (cursor or "g")
            return Page([job] if fits else [], None)
        if task and not any(count for name, count in self.counts(task).items() if state in (None, name)):
            return Page([], None)
        sought = Search(clip(search, 10 * MAX_NAME)) if search else None
        where = Filter(state, task or None, sought.clue if sought else None)
        stretch = CHUNK // 4 if sought and not sought.exact else limit
        deadline = time.monotonic() + SEARCH_BUDGET
        jobs: list[Job[Any]] = []
        while True:
            records, cursor = self.store.scan(where, cursor, stretch)
            found: list[Job[Any]] = [Job(self.store, record, self.definitions) for record in records]
            jobs += filter(sought.finds, found) if sought else found
            if len(jobs) > limit:
                return Page(jobs[:limit], jobs[limit - 1].id)
            if cursor is None or len(jobs) == limit or time.monotonic() > deadline:
                return Page(jobs, cursor)

    def jobs(
        self, state: State | None = None, *, task: str | None = None, search: str | None = None
    ) -> Iterator[Job[Any]]:
        """Every match, newest first, fetched a page at a time."""
        cursor = None
        while True:
            jobs, cursor = self.page(state, task=task, search=search, cursor=cursor, limit=200)
            yield from jobs
            if cursor is None:
                return

    def counts(self, task: str | None = None) -> dict[State, int]:
        """Jobs in each state, of one task or of all."""
        return totals(self.store.counts(), task)

    def counts_by_task(self) -> dict[str, dict[State, int]]:
        tasks: dict[str, dict[State, int]] = {}
        for name, state, count in sorted(self.store.counts()):
            tasks.setdefault(name, dict.fromkeys(STATES, 0))[state] = count
        return tasks

    def throughput(self, span: Seconds = 600, step: Seconds = BUCKET) -> list[Throughput]:
        """Jobs that ended in each step of the last `span`, oldest first. The last step is not over yet.

        Steps are rounded up to a multiple of 5 s, and a day's worth is kept.
        """
        width = math.ceil(seconds("step", step, positive=True) / BUCKET) * BUCKET
        steps = math.ceil(min(seconds("span", span, positive=True), HISTORY) / width)
        now, buckets = self.store.throughput(min(steps * width, HISTORY))
        sums = {(int(now) // width - back) * width: [0, 0] for back in reversed(range(steps))}
        for bucket in buckets:
            if pair := sums.get(bucket.time // width * width):
                pair[0] += bucket.complete
                pair[1] += bucket.failed
        return [Throughput(start, *pair) for start, pair in sums.items()]

    def workers(self) -> list[WorkerInfo]:
        """The live workers on every host."""
        return sorted(worker for worker in self.store.workers() if not worker.expired)

    def live_tasks(self) -> dict[str, int]:
        """The tasks that live workers have, with how many have each."""
        return dict(sorted(Counter(task for worker in self.workers() for task in worker.tasks or ()).items()))

    def schedules(self) -> list[Schedule]:
        """The periodic tasks, with their next and last runs."""
        return [Schedule.of(timer) for timer in sorted(self.store.timers()[1])]

    def waiting_for(self, *jobs: Job[Any]) -> dict[str, Waiting]:
        """What each of the queued and delayed jobs is waiting for, by id."""
        return explain(self, jobs)

    def failures(self, task: str | None = None, *, most: int = 5000) -> list[Failures]:
        """The newest failed jobs, up to `most`, grouped by task and error."""
        return group_failures(islice(self.jobs("failed", task=task), most))

    def stats(self) -> dict[str, Any]:
        """The queue at a glance, ready for JSON."""
        tasks, steps = self.counts_by_task(), self.throughput(60)
        live = self.live_tasks()
        return {
            "store": self.location,
            "counts": {state: sum(counts[state] for counts in tasks.values()) for state in STATES},
            "tasks": tasks,
            "last_minute": {
                "complete": sum(step.complete for step in steps),
                "failed": sum(step.failed for step in steps),
            },
            "workers": [worker.name for worker in self.workers()],
            "paused": self.paused(),
            "live_tasks": live,
            "no_worker": {name: n["queued"] for name, n in tasks.items() if n["queued"] and name not in live},
            "schedules": [schedule._asdict() for schedule in self.schedules()],
        }

    def events(self, timeout: Seconds | None = None) -> Iterator[Event]:
        """What happens to any job, in any process, from this call on, for `timeout` or for ever."""
        deadline = math.inf if timeout is None else time.monotonic() + seconds("timeout", timeout)
        return _follow(self.store, self.store.listen(), deadline)

    # Changing

    def cancel(self, *ids: str) -> int:
        """Cancel jobs, stopping those that are running. Like `retry` and `remove`, returns how many."""
        return self.apply("cancel", ids)

    def retry(self, *ids: str) -> int:
        """Queue finished or delayed jobs now, with all their attempts."""
        return self.apply("retry", ids)

    def remove(self, *ids: str) -> int:
        """Delete jobs and their logs, stopping those that are running."""
        return self.apply("remove", ids)

    def apply(self, action: Action, jobs: Iterable[str] | Mapping[str, str]) -> int:
        """Retry, cancel or remove jobs by id. Given each one's `version` by id, only those that still have it."""
        applies_to(action)
        return sum(self.store.change(action, batch) for batch in batches(jobs))

    def select(
        self, state: State | None = None, *, task: str | None = None, search: str | None = None
    ) -> Selection:
        """All that `jobs` would yield, to be counted and then changed in batches."""
        return Selection(self, state, task, search)

    def purge(self, state: State, *, task: str | None = None) -> int:
        """Delete every job in a state."""
        return self.select(state, task=task).apply("remove")

    def pause(self, task: str | None = None) -> None:
        """Start no more jobs, of one task or of any, on any host. Those that are running finish."""
        self.store.set_paused(EVERY_TASK if task is None else self.named(task).name, True)

    def resume(self, task: str | None = None) -> None:
        """Undo the `pause` that had the same argument."""
        self.store.set_paused(EVERY_TASK if task is None else self.named(task).name, False)

    def paused(self) -> list[str]:
        """The paused tasks, with "*" for the whole queue."""
        return sorted(self.store.paused())


def _entry_chunks(entries: Sequence[Entry], awaits: int) -> Iterator[Sequence[Entry]]:
    """Each job is linked to each that it awaits, so those count towards a transaction's size too."""
    size = max(1, CHUNK // max(1, awaits))
    for start in range(0, len(entries), size):
        chunk = entries[start : start + size]
        most = CHUNK_SIZE // max([len(entry.arguments) for entry in chunk])
        yield from (chunk[part : part + most] for part in range(0, len(chunk), most))


def _follow(store: Store, cursor: str, deadline: float) -> Iterator[Event]:
    renewed_at = time.monotonic()
    while (now := time.monotonic()) < deadline:
        if now - renewed_at > LISTENING / 10:
            store.listen()
            renewed_at = now
        events, cursor = store.events(cursor)
        yield from events
        if not events:
            time.sleep(EVENT_POLL)
