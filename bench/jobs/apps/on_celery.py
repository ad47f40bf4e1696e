"""Celery, with results in a database of their own so that they can be counted at no cost.

Two solo workers with a deep prefetch drain trivial jobs faster than one with a pool of two processes.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import celery  # type: ignore[import-untyped]
import redis

from bench.jobs.apps import NAP, THREADS, WORKERS

_url = os.environ["BENCH_STORE"]
_results_url = _url.removesuffix("/0") + "/1"
_results = redis.Redis.from_url(_results_url)
app = celery.Celery(broker=_url, backend=_results_url)

_WORKER = [
    "-m",
    "celery",
    "-q",
    "-A",
    "bench.jobs.apps.on_celery",
    "worker",
    "--without-gossip",
    "--without-mingle",
]
WORK = ["-m", __name__]
WORK_IN_THREADS = [*_WORKER, "--pool", "threads", "--concurrency", THREADS, "--prefetch-multiplier", "0"]

task: Callable[..., Callable[[Any], Any]] = app.task


@task(name="echo")
def echo(number: int) -> int:
    return number


@task(name="lag")
def lag(sent: float) -> float:
    return time.monotonic() - sent


@task(name="wait")
def wait() -> None:
    time.sleep(NAP)


def enqueue(number: int) -> object:
    return echo.delay(number)


def enqueue_bulk(count: int) -> object:
    return celery.group([echo.s(number) for number in range(count)]).delay()


def enqueue_waits(count: int) -> object:
    return [wait.delay() for _ in range(count)]


def results_stored() -> int:
    return int(_results.dbsize())


def enqueue_lag() -> Callable[[], float]:
    result = lag.delay(time.monotonic())
    return lambda: float(result.get())


if __name__ == "__main__":
    _solo = [sys.executable, *_WORKER, "--pool", "solo", "--prefetch-multiplier", "256"]
    for _worker in [subprocess.Popen([*_solo, "--hostname", f"solo{n}"]) for n in range(int(WORKERS))]:
        _worker.wait()
