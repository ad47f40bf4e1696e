"""A function that can be enqueued, and the options that its jobs get.

Everything that can be checked is checked here, in the producer, before anything is stored.
"""

import copy
import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack

from prefork.jobs.codec import encode_arguments
from prefork.jobs.errors import InvalidJob
from prefork.jobs.job import Job
from prefork.jobs.model import EVERY_TASK, Entry, Order
from prefork.jobs.rules import Backoff, Policy, Seconds, at_least_one, priority_number, seconds

if TYPE_CHECKING:
    from prefork.jobs.queue import Queue

P = ParamSpec("P")
R = TypeVar("R")

MAX_NAME = 200


class Options(TypedDict, total=False):
    priority: int | str
    delay: Seconds
    run_at: datetime | float
    attempts: int
    backoff: Backoff | Seconds
    timeout: Seconds | None
    unique: str | bool


class Task(Generic[P, R]):
    """Made by `Queue.task`. Calling it runs the function here and now."""

    def __init__(
        self, queue: "Queue", name: str, function: Callable[P, Any] | None, concurrency: int | None = None
    ) -> None:
        if not is_label(name) or name == EVERY_TASK:
            raise InvalidJob(
                f"A task's name must be printable text of up to {MAX_NAME} characters, not {name!r}."
            )
        self.queue = queue
        self.name = name
        self.function = function
        self.concurrency = None if concurrency is None else at_least_one("concurrency", concurrency)
        self._signature = None if function is None else inspect.signature(function, follow_wrapped=False)
        parameters = inspect.signature(function).parameters.values() if function else ()
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._good_calls: set[tuple[object, ...]] = set()
        self._options: Options = {}
        self._order = _order(name, {})
        self.__doc__ = function.__doc__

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
        task = copy.copy(self)
        task._options = self._options.copy()
        if "delay" in options or "run_at" in options:
            task._options.pop("delay", None)
            task._options.pop("run_at", None)
        task._options |= options
        task._order = _order(self.name, task._options)
        return task

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Store a job. Once this returns, it will be run at least once."""
        return self.queue.submit(self._order, [self._entry(args, kwargs)])[0]

    def enqueue_many(self, calls: Iterable[Sequence[Any] | Mapping[str, Any]]) -> list[Job[R]]:
        """Store a job for each tuple of arguments or dict of keyword arguments."""
        return self.queue.submit(self._order, self._entries(calls))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return (await self._submit_in_thread([self._entry(args, kwargs)]))[0]

    async def aenqueue_many(self, calls: Iterable[Sequence[Any] | Mapping[str, Any]]) -> list[Job[R]]:
        return await self._submit_in_thread(self._entries(calls))

    async def _submit_in_thread(self, entries: list[Entry]) -> list[Job[R]]:
        import asyncio

        return await asyncio.to_thread(self.queue.submit, self._order, entries)

    def _entries(self, calls: Iterable[Sequence[Any] | Mapping[str, Any]]) -> list[Entry]:
        if isinstance(self._options.get("unique"), str):
            raise InvalidJob(
                "Many jobs cannot share one unique key. Use unique=True to go by their arguments."
            )
        entries = []
        for call in calls:
            if isinstance(call, tuple | list):
                entries.append(self._entry(call, {}))
            elif isinstance(call, Mapping):
                entries.append(self._entry((), dict(call)))
            else:
                raise InvalidJob(
                    f"enqueue_many takes a tuple of arguments for each job, not {type(call).__name__}. "
                    "For a single argument, write (value,)."
                )
        return entries

    def _entry(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Entry:
        shape = (len(args), *kwargs)
        if self._signature and shape not in self._good_calls:
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise InvalidJob(
                    f"These arguments do not fit {self.name}{self._signature}: {error}."
                ) from None
            if len(self._good_calls) < 64:
                self._good_calls.add(shape)
        arguments = encode_arguments(self.name, self._names, args, kwargs)
        unique = self._options.get("unique")
        if unique is True:
            named = dict(zip(self._names, args, strict=False)) | dict(kwargs)
            canonical = json.dumps([named, args[len(self._names) :]], sort_keys=True)
            unique = hashlib.sha256(canonical.encode()).hexdigest()[:32]
        return Entry(arguments, unique or None)


def is_label(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= MAX_NAME and text.isprintable()


def _order(task: str, options: Options) -> Order:
    policy = Policy()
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
    priority = priority_number(options.get("priority", 0))
    return Order(task, policy.encode(), priority, seconds("delay", options.get("delay", 0)), run_at)
