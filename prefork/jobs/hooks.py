"""The app's code that runs at a worker's start and stop, and around each job."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from prefork.jobs.context import RunningJob
from prefork.jobs.errors import InvalidJob


@dataclass
class Hooks:
    """The first wrapper is the outermost. `around_async` ones wrap only a coroutine, inside its own task."""

    start: list[Callable[[], Any]] = field(default_factory=list)
    stop: list[Callable[[], Any]] = field(default_factory=list)
    around: list[Callable[[RunningJob], AbstractContextManager[Any]]] = field(default_factory=list)
    around_async: list[Callable[[], AbstractAsyncContextManager[Any]]] = field(default_factory=list)

    def at(self, event: str) -> list[Callable[[], Any]]:
        if event not in ("start", "stop"):
            raise InvalidJob(f'Write @queue.on("start") or @queue.on("stop"), not {event!r:.60}.')
        return self.start if event == "start" else self.stop

    def wrap_jobs_in(self, generator: Callable[..., Any]) -> None:
        if not inspect.isgeneratorfunction(inspect.unwrap(generator)):
            raise InvalidJob("@queue.around goes on a plain def that yields once. It wraps async tasks too.")
        manager = contextmanager(generator) if inspect.isgeneratorfunction(generator) else generator
        self.around.append(manager if inspect.signature(generator).parameters else lambda _job: manager())
