"""prefork with its default settings."""

import os
import time
from collections.abc import Callable

from bench.jobs.apps import PREFORK
from prefork.jobs import Queue, current_job

queue = Queue(os.environ["BENCH_STORE"])

WORK = PREFORK


@queue.task
def echo(number: int) -> int:
    return number


@queue.task
def lag(sent: float) -> float:
    return time.monotonic() - sent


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


def results_stored() -> int:
    return queue.counts()["complete"]


def enqueue_lag() -> Callable[[], float]:
    return lag.enqueue(time.monotonic()).wait
