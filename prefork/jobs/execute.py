"""Runs one claim and says how it ended. Whatever the task raises is the job's failure, not the caller's."""

import contextvars
import json
import os
import traceback
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from prefork.jobs import rules
from prefork.jobs.attempt import Attempt
from prefork.jobs.codec import clip, encode_result
from prefork.jobs.context import RunningJob, running
from prefork.jobs.definition import Definition
from prefork.jobs.errors import Fail, InvalidJob, JobStopped, Retry
from prefork.jobs.model import Outcome

if TYPE_CHECKING:
    from prefork.jobs.queue import Queue

RunCoroutine = Callable[[Coroutine[Any, Any, Any]], Any]

MAX_ERROR = 2000
MAX_TRACEBACK = 20_000

_decode = json.JSONDecoder().raw_decode


class Executor:
    """Any number of threads may use one."""

    def __init__(self, queue: "Queue", run_coroutine: RunCoroutine) -> None:
        self._definitions = queue.definitions
        self._hooks = queue.hooks
        self._run_coroutine = run_coroutine

    def execute(self, attempt: Attempt, job: RunningJob) -> Outcome:
        """Each job gets a copy of the context, so the variables that it sets do not reach the next."""
        return contextvars.copy_context().run(self._execute, attempt, job)

    def _execute(self, attempt: Attempt, job: RunningJob) -> Outcome:
        claim = attempt.claim
        task = self._definitions[claim.task]
        running.set(job)
        value = None
        try:
            args, kwargs = _decode(claim.arguments)[0]
            if task.key and claim.key is None:
                return rules.returned(claim)._replace(key=task.outline.key_of(args, kwargs))
            args, kwargs = task.load_arguments(args, kwargs)
        except InvalidJob as error:
            return rules.failed(claim, clip(str(error), MAX_ERROR), final=True)
        try:
            if self._hooks.around:
                with ExitStack() as stack:
                    for wrapper in self._hooks.around:
                        stack.enter_context(wrapper(job))
                    value = self._call(attempt, task, args, kwargs)
            else:
                value = self._call(attempt, task, args, kwargs)
        except BaseException as error:
            return _after_error(attempt, task, error)
        try:
            return rules.succeeded(claim, encode_result(task.dump_result(value)))
        except (InvalidJob, RecursionError) as error:
            # The work is done, and another attempt would only do it twice.
            return rules.failed(claim, clip(str(error), MAX_ERROR), final=True)

    def _call(self, attempt: Attempt, task: Definition, args: Any, kwargs: Any) -> Any:
        value = attempt.call(task.function, args, kwargs)
        if isinstance(value, CoroutineType):
            value, error = self._run_coroutine(self._await(attempt, value))
            if error:
                raise error
        return value

    async def _await(self, attempt: Attempt, coroutine: Any) -> tuple[Any, BaseException | None]:
        """An error is returned, since a SystemExit that was raised would end the loop that all jobs share."""
        try:
            async with AsyncExitStack() as stack:
                for wrapper in self._hooks.around_async:
                    await stack.enter_async_context(wrapper())
                value = await attempt.watch(coroutine)
        except BaseException as error:
            return None, error
        return value, None


def _after_error(attempt: Attempt, task: Definition, error: BaseException) -> Outcome:
    claim = attempt.claim
    summary, trace = _describe(error)
    if attempt.stopped_at is not None:
        timeout = rules.decode_policy(claim.policy).timeout
        overran = timeout and attempt.stopped_at - attempt.began >= timeout
        return rules.timed_out(claim, trace) if overran else rules.returned(claim)
    errors = _leaves(error)
    faults = [each for each in errors if not isinstance(each, Retry)]
    if not faults:
        waits = [each.after for each in errors if isinstance(each, Retry) and each.after is not None]
        return rules.postponed(claim, max(waits, default=None))
    for fault in faults:
        if isinstance(fault, Fail):
            return rules.failed(claim, clip(str(fault), MAX_ERROR) or summary, trace, final=True)
    kinds = task.retry_on
    hopeful = kinds is None or isinstance(error, kinds) or all(isinstance(each, kinds) for each in faults)
    return rules.failed(claim, summary, trace, final=not hopeful)


def _leaves(error: BaseException) -> list[BaseException]:
    """What was really raised: a TaskGroup wraps even a single exception in a group."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]


def _describe(error: BaseException) -> tuple[str, str]:
    report = traceback.TracebackException.from_exception(error)
    ours = os.path.dirname(__file__)
    while report.stack and os.path.dirname(report.stack[0].filename) == ours:
        del report.stack[0]
    while (
        report.stack and isinstance(error, JobStopped) and os.path.dirname(report.stack[-1].filename) == ours
    ):
        del report.stack[-1]  # the signal handler
    summary = f"{type(error).__name__}: {report}".removesuffix(": ")
    return clip(summary, MAX_ERROR), clip("".join(report.format()), MAX_TRACEBACK)
