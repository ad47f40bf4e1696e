"""Dramatiq, with results in a database of their own so that they can be counted at no cost.

One thread with a deep prefetch drains trivial jobs faster than its default of eight threads.
"""

# mypy: allow-untyped-calls

import os
import time
from collections.abc import Callable

import dramatiq
import redis
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends.redis import RedisBackend

from bench.jobs.apps import NAP, THREADS, WORKERS

_url = os.environ["BENCH_STORE"]
_results = redis.Redis.from_url(_url.removesuffix("/0") + "/1")
broker = RedisBroker(url=_url)
broker.add_middleware(Results(backend=RedisBackend(client=_results), store_results=True))
dramatiq.set_broker(broker)

WORK = ["-m", "dramatiq", __name__, "--processes", WORKERS, "--threads", "1"]
WORK_IN_THREADS = ["-m", "dramatiq", __name__, "--processes", "1", "--threads", THREADS]
os.environ["dramatiq_queue_prefetch"] = "256"  # noqa: SIM112 - Dramatiq's spelling


@dramatiq.actor
def echo(number: int) -> int:
    return number


@dramatiq.actor
def lag(sent: float) -> float:
    return time.monotonic() - sent


@dramatiq.actor
def wait() -> int:
    time.sleep(NAP)
    return 1


def enqueue(number: int) -> object:
    return echo.send(number)


def enqueue_bulk(count: int) -> object:
    return dramatiq.group(echo.message(number) for number in range(count)).run()


def enqueue_waits(count: int) -> object:
    return [wait.send() for _ in range(count)]


def results_stored() -> int:
    return int(_results.dbsize())


def enqueue_lag() -> Callable[[], float]:
    message = lag.send(time.monotonic())
    return lambda: float(message.get_result(block=True))
