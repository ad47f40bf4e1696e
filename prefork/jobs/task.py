"""A function that can be enqueued, and the options that its jobs get.

Everything that can be checked is checked here, in the producer, before anything is stored.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack

from prefork.jobs import schedules
from prefork.jobs.codec import encode_arguments
from prefork.jobs.definition import Definition
from prefork.jobs.errors import InvalidJob
from prefork.jobs.identity import Outline
from prefork.jobs.job import Job
from prefork.jobs.model import EVERY_TASK, Entry, Order, is_id
from prefork.jobs.rules import AttemptPolicy, Backoff, Seconds, at_least_one, priority_number, seconds
from prefork.jobs.stores import INLINE_URL

if TYPE_CHECKING:
    from prefork.jobs.queue import Queue

Call = tuple[Sequence[Any], Mapping[str, Any]]
P = ParamSpec("P")
R = TypeVar("R")

MAX_NAME = 200
MAX_AFTER = 100_000


class Options(TypedDict, total=False):
    priority: int | str
    delay: Seconds
    run_at: datetime | float
    attempts: int
    backoff: Backoff | Seconds
    timeout: Seconds | None
    unique: str | bool
    expires: Seconds | datetime | None
    after: Job[Any] | Iterable[Job[Any] | str]


class Task(Generic[P, R]):
    """Made by `Queue.task`. Calling it runs the function here and now."""

    def __init__(
        self, queue: "Queue", name: str, definition: Definition | None, options: Options | None = None
    ) -> None:
        if not is_label(name) or name == EVERY_TASK:
            raise InvalidJob(
                f"A task's name must be printable text of up to {MAX_NAME} characters, not {name!r}."
            )
        self.queue = queue
        self.name = name
        self.function: Callable[P, Any] | None = definition.function if definition else None
        self._definition = definition
        self._options: Options = options or {}
        self._order = _order(name, self._options)
        self.__doc__ = self.function.__doc__

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        if self.function is None:
            raise InvalidJob(
                f"The code of task {self.name} is not in this process, so it can only be enqueued."
            )
        return self.function(*args, **kwargs)

    def options(self, /, **options: Unpack[Options]) -> Self:
        """The same task, with other options for the jobs that are enqueued through the copy."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise InvalidJob(
                f"'{min(unknown)}' is not an option. Choose from {', '.join(Options.__annotations__)}."
            )
        if "after" in options:
            options["after"] = _ids(options["after"])
        kept = self._options.copy()
        if "delay" in options or "run_at" in options:
            kept.pop("delay", None)
            kept.pop("run_at", None)
        return type(self)(self.queue, self.name, self._definition, kept | options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Store a job. Once this returns, it will be run at least once."""
        return self._submit([(args, kwargs)])[0]

    def enqueue_many(self, calls: Iterable[Sequence[Any] | Mapping[str, Any]]) -> list[Job[R]]:
        """Store a job for each tuple of arguments or dict of keyword arguments."""
        return self._submit(self._calls(calls))

    def enqueue_on_commit(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Under Django: check the call now, and store the job if and when the current transaction commits."""
        from prefork.jobs.django import on_commit

        entries = self._entries([(args, kwargs)])
        on_commit(lambda: self.queue.submit(self._order, entries))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return (await self._submit_in_thread([(args, kwargs)]))[0]

    async def aenqueue_many(self, calls: Iterable[Sequence[Any] | Mapping[str, Any]]) -> list[Job[R]]:
        return await self._submit_in_thread(list(self._calls(calls)))

    def periodic(self) -> schedules.Periodic | None:
        """What a keeper needs in order to enqueue this task at each tick."""
        task = self._definition
        if not (task and task.timing):
            return None
        entry = self._entry(task.outline, (), {})
        return schedules.Periodic(
            task.timing,
            self._order,
            entry if entry.unique or task.overlap else entry._replace(unique=schedules.UNIQUE),
        )

    def _submit(self, calls: Iterable[Call]) -> list[Job[R]]:
        return self.queue.submit(self._order, self._entries(calls))

    async def _submit_in_thread(self, calls: list[Call]) -> list[Job[R]]:
        import asyncio

        if self.queue.url == INLINE_URL and "django.db" in sys.modules:
            from prefork.jobs.django import run_with_queries

            return list(await run_with_queries(lambda: self._submit(calls)))
        return await asyncio.to_thread(self._submit, calls)

    def _calls(self, calls: Iterable[Sequence[Any] | Mapping[str, Any]]) -> Iterable[Call]:
        if isinstance(self._options.get("unique"), str):
            raise InvalidJob(
                "Many jobs cannot share one unique key. Use unique=True to go by their arguments."
            )
        for call in calls:
            if isinstance(call, tuple | list):
                yield call, {}
            elif isinstance(call, Mapping):
                yield (), dict(call)
            else:
                raise InvalidJob(
                    f"enqueue_many takes a tuple of arguments for each job, not {type(call).__name__}. "
                    "For a single argument, write (value,)."
                )

    def _entries(self, calls: Iterable[Call]) -> list[Entry]:
        outline = self.queue.outline(self.name, needed=self._options.get("unique") is True)
        return [self._entry(outline, args, kwargs) for args, kwargs in calls]

    def _entry(self, outline: Outline, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Entry:
        if task := self._definition:
            task.check_call(args, kwargs)
            args, kwargs = task.dump_arguments(args, kwargs)
        arguments = encode_arguments(self.name, outline.names, args, kwargs)
        key, unique = outline.key_of(args, kwargs), self._options.get("unique", outline.unique)
        if unique is True:
            unique, *aliases = outline.unique_keys(args, kwargs)
            return Entry(arguments, unique, key, aliases)
        return Entry(arguments, unique or None, key)


def _ids(after: Job[Any] | Iterable[Job[Any] | str]) -> list[str]:
    jobs = after if isinstance(after, Iterable) and not isinstance(after, str) else [after]
    ids = [job.id if isinstance(job, Job) else job for job in jobs]
    for each in ids:
        if not (isinstance(each, str) and is_id(each)):
            raise InvalidJob(f"after takes jobs or their ids, not {each!r:.60}.")
    if len(ids) > MAX_AFTER:
        raise InvalidJob(f"after takes up to {MAX_AFTER:,} jobs. Join them in stages.")
    return ids


def is_label(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= MAX_NAME and text.isprintable()


def _order(task: str, options: Options) -> Order:
    after = _ids(options.get("after", ()))
    policy = AttemptPolicy(joins=bool(after))
    if "attempts" in options:
        policy = policy._replace(attempts=at_least_one("attempts", options["attempts"]))
    if (timeout := options.get("timeout")) is not None:
        policy = policy._replace(timeout=seconds("timeout", timeout, positive=True))
    if (backoff := options.get("backoff")) is not None:
        policy = policy._replace(backoff=backoff if isinstance(backoff, Backoff) else Backoff.fixed(backoff))
    unique = options.get("unique", False)
    if not (isinstance(unique, bool) or is_label(unique)):
        raise InvalidJob(
            f"unique must be True or printable text of up to {MAX_NAME} characters, not {unique!r:.60}."
        )
    if "delay" in options and "run_at" in options:
        raise InvalidJob("Give either delay or run_at, not both.")
    run_at = options.get("run_at")
    if run_at is not None:
        run_at = seconds("run_at", run_at.timestamp() if isinstance(run_at, datetime) else run_at)
    expires_in = expires_at = None
    if isinstance(expires := options.get("expires"), datetime):
        expires_at = seconds("expires", expires.timestamp())
    elif expires is not None:
        expires_in = seconds("expires", expires, positive=True)
    priority, delay = priority_number(options.get("priority", 0)), seconds("delay", options.get("delay", 0))
    return Order(task, policy.encode(), priority, delay, run_at, expires_in, expires_at, after)
