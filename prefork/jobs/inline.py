"""For tests of an app: jobs that run in the process that enqueues them."""

import contextvars
import os
import sys
import time
from collections.abc import Coroutine
from itertools import count
from typing import TYPE_CHECKING, Any

from prefork.jobs.attempt import Attempt
from prefork.jobs.context import RunningJob
from prefork.jobs.execute import Executor
from prefork.jobs.model import Demand, Lease, Outcome

if TYPE_CHECKING:
    from prefork.jobs.queue import Queue

INLINE_RETRIES = 100


def run_inline(queue: "Queue") -> None:
    """Run all that is queued, here and now, without waiting out any backoff."""
    executor, retries = Executor(queue, _run_in_thread), count(1)
    outcomes: list[Outcome] = []
    while True:
        demand = Demand(Lease("inline", "", 0), os.urandom(8).hex(), 1, (), {}, list(queue.definitions))
        claims = queue.store.exchange(outcomes, demand).claims
        if not claims:
            return
        job = RunningJob(queue, claims[0])
        outcome = executor.execute(Attempt(claims[0], time.monotonic()), job)
        job.end()
        at_once = outcome.state == "delayed" and (not outcome.refund or next(retries) < INLINE_RETRIES)
        outcomes = [outcome._replace(state="queued", delay=0.0) if at_once else outcome]


def _run_in_thread(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The caller's thread may have a loop running already."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    if "django.db" in sys.modules and not _has_running_loop():
        from prefork.jobs.django import run_here

        return run_here(coroutine)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()


def _has_running_loop() -> bool:
    import asyncio

    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
