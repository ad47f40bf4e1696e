"""prefork with its default settings."""

import os
import time
from collections.abc import Callable

from bench.jobs.apps import NAP, PREFORK, THREADS
from prefork.jobs import Queue, current_job

queue = Queue(os.environ["BENCH_STORE"])

WORK = PREFORK
WORK_IN_THREADS = [*PREFORK, "--workers", "1", "--threads", THREADS]


@queue.task
def echo(number: int) -> int:
    return number


@queue.task
def lag(sent: float) -> float:
    return time.monotonic() - sent


@queue.task
def wait() -> int:
    time.sleep(NAP)
    return 1


@queue.task
def total() -> int:
    return sum(job.result or 0 for job in current_job().after)


@queue.task(rate="20/s", priority="high")
def throttled(number: int) -> None:
    pass


@queue.task(rate="1/m", key="account", priority="high")
def throttled_by_key(account: int) -> None:
    pass


@queue.task
def nap(number: int) -> int:
    """Runs of quick jobs, which are batched, between slower ones, which are not."""
    time.sleep(0.002 if number % 20 < 10 else 0)
    return number


@queue.task
def hang_once() -> float:
    """Says which process to kill, and then when it began again."""
    if current_job().attempt == 1:
        current_job().progress(0, message=str(os.getpid()))
        time.sleep(60)
    return time.monotonic()


def enqueue(number: int) -> object:
    return echo.enqueue(number)


def enqueue_bulk(count: int) -> object:
    return echo.enqueue_many((number,) for number in range(count))


def enqueue_waits(count: int) -> object:
    return wait.enqueue_many([()] * count)


def enqueue_throttled(count: int) -> None:
    """Half under one rate, and half under a rate for each of 500 keys."""
    throttled.enqueue_many((number,) for number in range(count // 2))
    throttled_by_key.enqueue_many((number % 500,) for number in range(count // 2))


def fan_out_and_join(count: int) -> int:
    return total.options(after=echo.enqueue_many((number,) for number in range(count))).enqueue().wait()


def results_stored() -> int:
    return queue.counts()["complete"]


def enqueue_lag() -> Callable[[], float]:
    return lag.enqueue(time.monotonic()).wait
