"""A backend for `django.tasks`, or before Django 6 for its backport, django-tasks.

Django shows each task to its backend when it is defined, and that makes it a task of the queue, named
by its dotted path. So a worker has the tasks whose modules it has imported, as with any others.
"""

# mypy: disable-error-code="import-untyped, import-not-found, misc"

import builtins
import importlib
import inspect
import os
import re
import socket
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.utils.module_loading import import_string

from prefork.jobs import Job, Queue, current_job
from prefork.jobs.model import serial_of

_PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
base, backends, exceptions, signals = (
    importlib.import_module(f"{_PACKAGE}.{name}")
    for name in ("base", "backends.base", "exceptions", "signals")
)
BaseTaskBackend: Any = backends.BaseTaskBackend
normalize_json = importlib.import_module(
    "django.utils.json" if django.VERSION >= (6,) else "django_tasks.utils"
).normalize_json

_STATUS = {"queued": "READY", "delayed": "READY", "active": "RUNNING", "complete": "SUCCESSFUL"}
_known: dict[str, Any] = {}  # Django's tasks, by name. Each thread has a backend of its own.


class Backend(BaseTaskBackend):
    """OPTIONS may have `queue`, a dotted path, and any option of `@queue.task`, for all tasks."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    @cached_property
    def queue(self) -> Queue:
        found: Queue = import_string(self.options.get("queue", "prefork.jobs.django.queue").replace(":", "."))
        return found

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        if task.module_path not in self.queue.tasks:
            _known[task.module_path] = task
            options = {name: value for name, value in self.options.items() if name != "queue"}
            self.queue.task(name=task.module_path, **options)(self._runner_of(task))

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        chosen = self.queue.named(task.module_path).options(priority=-int(task.priority))
        if task.run_after:
            chosen = chosen.options(run_at=task.run_after)
        result = self._result(task, chosen.enqueue(*normalize_json(args), **normalize_json(kwargs)))
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        job = self.queue.get(result_id)
        if job and job.task not in _known:
            try:
                import_string(job.task)
            except ImportError:
                pass
        if not job or job.task not in _known:
            raise exceptions.TaskResultDoesNotExist(result_id)
        return self._result(_known[job.task].using(priority=-job.priority), job)

    def _runner_of(self, task: Any) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            result = self._begin(task, args, kwargs)
            try:
                value = normalize_json(task.func(*_context(task, result), *args, **kwargs))
            except BaseException as error:
                self._finish(result, error=error)
                raise
            self._finish(result, value)
            return value

        async def arun(*args: Any, **kwargs: Any) -> Any:
            result = await sync_to_async(self._begin)(task, args, kwargs)
            try:
                value = normalize_json(await task.func(*_context(task, result), *args, **kwargs))
            except BaseException as error:
                await sync_to_async(self._finish)(result, error=error)
                raise
            await sync_to_async(self._finish)(result, value)
            return value

        return arun if inspect.iscoroutinefunction(task.func) else run

    def _begin(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """It does not ask the store, which must not be able to fail a job."""
        job, now = current_job(), _time(time.time())
        result = base.TaskResult(
            task=task,
            id=job.id,
            status=base.TaskResultStatus.RUNNING,
            enqueued_at=_time(serial_of(job.id) / 1e6),
            started_at=now,
            last_attempted_at=now,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[f"{socket.gethostname()}:{os.getpid()}"] * job.attempt,
        )
        signals.task_started.send(type(self), task_result=result)
        return result

    def _finish(self, running: Any, value: Any = None, error: BaseException | None = None) -> None:
        status = base.TaskResultStatus("FAILED" if error else "SUCCESSFUL")
        result = _with_value(replace(running, status=status, finished_at=_time(time.time())), value)
        if error:
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            text = "".join(traceback.format_exception(error))
            result.errors.append(base.TaskError(exception_class_path=path, traceback=text))
        signals.task_finished.send(type(self), task_result=result)

    def _result(self, task: Any, job: Job[Any]) -> Any:
        failed = job.error or job.state == "cancelled"
        error = base.TaskError(
            exception_class_path=_class_path(job), traceback=job.traceback or job.error or ""
        )
        result = base.TaskResult(
            task=task,
            id=job.id,
            status=base.TaskResultStatus(_STATUS.get(job.state, "FAILED")),
            enqueued_at=_time(job.created_at),
            started_at=_time(job.started_at),
            last_attempted_at=_time(job.started_at),
            finished_at=_time(job.finished_at),
            args=job.args,
            kwargs=job.kwargs,
            backend=self.alias,
            errors=[error] if failed else [],
            worker_ids=[job.worker] * job.attempts,
        )
        return _with_value(result, job.result)


def _with_value(result: Any, value: Any) -> Any:
    object.__setattr__(result, "_return_value", value)  # Django gives its backends no other way.
    return result


def _context(task: Any, result: Any) -> list[Any]:
    return [base.TaskContext(task_result=result)] if task.takes_context else []


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC if settings.USE_TZ else None)


def _class_path(job: Job[Any]) -> str:
    """A traceback ends with the exception's class, and with its module unless that is builtins."""
    name = (job.error or "").partition(":")[0]
    if paths := re.findall(rf"^([\w.]+\.{re.escape(name)})(?::|$)", job.traceback or "", re.MULTILINE):
        return str(paths[-1])
    if hasattr(builtins, name):
        return f"builtins.{name}"
    return "prefork.jobs.JobCancelled" if job.state == "cancelled" else "prefork.jobs.JobFailed"
