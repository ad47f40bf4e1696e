"""Runs one claim and says how it ended. Whatever the task raises is the job's failure, not the caller's."""

import contextvars
import json
import os
import traceback
from collections.abc import Callable, Coroutine, Mapping
from types import CoroutineType
from typing import Any

from prefork.jobs import rules
from prefork.jobs.codec import clip, encode_result
from prefork.jobs.context import RunningJob, running
from prefork.jobs.errors import InvalidJob
from prefork.jobs.model import Claim, Demand, Lease, Outcome
from prefork.jobs.stores.base import Store

Functions = Mapping[str, Callable[..., Any]]
RunCoroutine = Callable[[Coroutine[Any, Any, Any]], Any]

MAX_ERROR = 2000
MAX_TRACEBACK = 20_000

_decode = json.JSONDecoder().raw_decode


def execute(store: Store, tasks: Functions, claim: Claim, run_coroutine: RunCoroutine) -> Outcome:
    """Each job gets a copy of the context, so the variables that it sets do not reach the next."""
    return contextvars.copy_context().run(_execute, store, tasks, claim, run_coroutine)


def _execute(store: Store, tasks: Functions, claim: Claim, run_coroutine: RunCoroutine) -> Outcome:
    function = tasks.get(claim.task)
    if function is None:
        return rules.failed(claim, f"Unknown task '{claim.task}': the worker's queue has none of that name.")
    job = RunningJob(store, claim)
    running.set(job)
    try:
        args, kwargs = _decode(claim.arguments)[0]
        value = function(*args, **kwargs)
        if isinstance(value, CoroutineType):
            value = run_coroutine(value)
    except BaseException as error:
        return rules.failed(claim, *_describe(error))
    finally:
        job.flush()
    try:
        return rules.succeeded(claim, encode_result(value))
    except InvalidJob as error:
        # The work is done, and another attempt would only do it twice.
        return rules.failed(claim, clip(str(error), MAX_ERROR), final=True)


def _describe(error: BaseException) -> tuple[str, str]:
    report = traceback.TracebackException.from_exception(error)
    while report.stack and os.path.dirname(report.stack[0].filename) == os.path.dirname(__file__):
        del report.stack[0]
    summary = f"{type(error).__name__}: {report}".removesuffix(": ")
    return clip(summary, MAX_ERROR), clip("".join(report.format()), MAX_TRACEBACK)


def run_inline(store: Store, tasks: Functions) -> None:
    """Run all that is queued, here and now, without waiting out any backoff."""
    outcomes: list[Outcome] = []
    while True:
        demand = Demand(Lease("inline", "", 0), os.urandom(8).hex(), 1, (), {})
        claims = store.exchange(outcomes, demand).claims
        if not claims:
            return
        outcome = execute(store, tasks, claims[0], _run_in_thread)
        outcomes = [outcome._replace(state="queued", delay=0.0) if outcome.state == "delayed" else outcome]


def _run_in_thread(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The caller's thread may have a loop running already."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()
