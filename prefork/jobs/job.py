"""A job as producers and observers see it.

Attributes are a snapshot, so reading one never blocks. `refresh` and every other method that
changes or waits for the job bring them up to date.
"""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from prefork.jobs.errors import InvalidJob, JobCancelled, JobFailed, JobNotFound, StoreError, WaitTimeout
from prefork.jobs.model import FINISHED, STATES, Action, LogRun, Record, Seen, State, serial_of
from prefork.jobs.reports import MAX_LINES
from prefork.jobs.rules import Seconds, decode_policy, seconds
from prefork.jobs.stores.base import Store

if TYPE_CHECKING:
    from prefork.jobs.definition import Definition

R = TypeVar("R")


def parse_version(job_id: str, version: str) -> Seen:
    state: Any
    state, _, moment = str(version).partition("@")
    if state not in STATES or not re.fullmatch(r"[0-9]{1,12}\.[0-9]{1,20}", moment):
        raise InvalidJob(f"{version!r:.60} is not a job's version.")
    return Seen(job_id, state, float(moment))


def _field(name: str) -> Any:
    return property(attrgetter(f"record.{name}"))


class Job(Generic[R]):
    __slots__ = ("_definitions", "_store", "record")

    id: str = _field("id")
    task: str = _field("task")
    state: State = _field("state")
    priority: int = _field("priority")
    unique: str | None = _field("unique")
    attempts: int = _field("attempts")
    worker: str | None = _field("worker")
    run_at: float | None = _field("run_at")
    expires_at: float | None = _field("expires_at")
    key: str | None = _field("key")
    started_at: float | None = _field("started_at")
    finished_at: float | None = _field("finished_at")
    progress: float = _field("progress")
    message: str | None = _field("message")
    error: str | None = _field("error")
    traceback: str | None = _field("traceback")

    def __init__(self, store: Store, record: Record, definitions: Mapping[str, "Definition"]) -> None:
        self._definitions = definitions
        self._store = store
        self.record = record

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.task} {self.state}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def args(self) -> list[Any]:
        return cast(list[Any], json.loads(self.record.arguments)[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        return cast(dict[str, Any], json.loads(self.record.arguments)[1])

    @property
    def result(self) -> R | None:
        """Of the type that the task's annotation names, where the task's code is at hand."""
        plain, task = json.loads(self.record.result or "null"), self._definitions.get(self.task)
        return cast(R | None, task.load_result(plain) if task and plain is not None else plain)

    @property
    def version(self) -> str:
        """Changes whenever the job changes state or is run again. See `Queue.apply`."""
        _, state, moment = Seen.of(self.record)
        return f"{state}@{moment!r}"

    @property
    def created_at(self) -> float:
        return serial_of(self.id) / 1e6

    @property
    def max_attempts(self) -> int:
        return max(self.attempts, decode_policy(self.record.policy).attempts or 1)

    @property
    def timeout(self) -> float | None:
        return decode_policy(self.record.policy).timeout

    @property
    def done(self) -> bool:
        return self.state in FINISHED

    def status(self) -> dict[str, Any]:
        """What may be shown to whoever started the job: no arguments and no traceback."""
        shown = {name: getattr(self, name) for name in ("id", "state", "progress", "message")}
        return shown | {"result": json.loads(self.record.result or "null"), "error": self.error}

    def details(self) -> dict[str, Any]:
        """Everything but the log, ready for JSON."""
        names = (
            *("id", "task", "state", "args", "kwargs", "priority", "unique", "attempts", "max_attempts"),
            *("timeout", "worker", "created_at", "run_at", "started_at", "finished_at", "traceback"),
            *("key", "expires_at", "version"),
        )
        return {name: getattr(self, name) for name in names} | self.status()

    def log(self, offset: int = 0, limit: int = MAX_LINES + 1) -> list[str]:
        """Log lines of all attempts, leaving out the first `offset`."""
        offset, limit = (min(max(0, n), MAX_LINES + 1) for n in (offset, limit))
        return self._store.log(self.id, offset, limit) if limit else []

    def log_runs(self) -> list[LogRun]:
        """Where in the log each run that wrote to it begins."""
        return self._store.log_runs(self.id)

    def refresh(self) -> "Job[R]":
        if not self._reload():
            raise JobNotFound(f"Job {self.id} has been removed from the store.")
        return self

    def cancel(self, *, if_unchanged: bool = False) -> bool:
        """Cancel the job, stopping it if it is running. False if it had already finished.

        With `if_unchanged`, as for `retry` and `remove`, only if it is still in this snapshot's state and run.
        """
        changed = self._change("cancel", if_unchanged)
        return self._reload() and changed

    def retry(self, *, if_unchanged: bool = False) -> bool:
        """Queue a finished or delayed job now, with all its attempts.

        False if it is queued, running or waiting for others, or if another job has taken its unique key.
        """
        changed = self._change("retry", if_unchanged)
        return self._reload() and changed

    def remove(self, *, if_unchanged: bool = False) -> bool:
        """Delete the job and its log, stopping it if it is running. False if it was already gone."""
        return self._change("remove", if_unchanged)

    def _change(self, action: Action, if_unchanged: bool) -> bool:
        return bool(self._store.change(action, [Seen.of(self.record) if if_unchanged else Seen(self.id)]))

    def wait(self, timeout: Seconds | None = None) -> R:
        """The result. Raises JobFailed, JobCancelled or WaitTimeout. Rides out a store that is down."""
        for _ in self.watch(timeout):
            pass
        return self._verdict()

    async def await_result(self, timeout: Seconds | None = None) -> R:
        """`wait` for async code. It holds no thread between looks at the store."""
        import asyncio

        for pause in self._pauses(timeout):
            await asyncio.sleep(pause)
            await asyncio.to_thread(self._look)
            if self.done:
                break
        return self._verdict()

    def watch(self, timeout: Seconds | None = None) -> Iterator["Job[R]"]:
        """Yield the job now, and whenever it has changed, until it is done."""
        seen = None
        for pause in self._pauses(timeout):
            time.sleep(pause)
            self._look()
            if self.record != seen:
                seen = self.record
                yield self
            if self.done:
                return

    def _pauses(self, timeout: Seconds | None) -> Iterator[float]:
        """A tenth of the time waited so far, so that a quick job is seen quickly and a slow one cheaply."""
        allowed = math.inf if timeout is None else seconds("timeout", timeout)
        began = time.monotonic()
        yield 0
        while (waited := time.monotonic() - began) < allowed:
            yield min(max(0.001, waited / 10), 0.1, allowed - waited)
        raise WaitTimeout(f"Job {self.id} ({self.task}) is still {self.state} after {allowed:g} s.")

    def _look(self) -> None:
        try:
            self.refresh()
        except StoreError:
            pass

    def _reload(self) -> bool:
        found = self._store.get([self.id])
        if found:
            self.record = found[0]
        return bool(found)

    def _verdict(self) -> R:
        if self.state == "cancelled":
            raise JobCancelled(f"Job {self.id} ({self.task}) was cancelled.")
        if self.state == "failed":
            failure = JobFailed(f"Job {self.id} ({self.task}) failed: {self.error}")
            if self.traceback:
                failure.add_note(self.traceback)
            raise failure
        return cast(R, self.result)
