"""huey. On SQLite the producer syncs each job to disk, as prefork's does, and the workers never sync.

It has no bulk enqueue beyond `map`. On SQLite its workers poll, here every 10 ms.
"""

import os
import time
from collections.abc import Callable
from typing import Any

import huey  # type: ignore[import-untyped]

from bench.jobs.apps import NAP, THREADS, WORKERS

_url = os.environ["BENCH_STORE"]
if _url.startswith("sqlite"):
    queue = huey.SqliteHuey(filename=_url.removeprefix("sqlite:///"), fsync="BENCH_WORKER" not in os.environ)
else:
    queue = huey.RedisHuey(url=_url)

_CONSUMER = ["-m", "huey.bin.huey_consumer", f"{__name__}.queue", "-q", "--no-periodic"]
_CONSUMER += ["--delay", "0.01", "--max-delay", "0.01"]
WORK = [*_CONSUMER, "-k", "process", "-w", WORKERS]
WORK_IN_THREADS = [*_CONSUMER, "-k", "thread", "-w", THREADS]


def _wait() -> int:
    time.sleep(NAP)
    return 1


wait: Any = queue.task(name="wait")(_wait)
echo: Any = queue.task(name="echo")(lambda number: number)
lag: Any = queue.task(name="lag")(lambda sent: time.monotonic() - sent)


def enqueue(number: int) -> object:
    return echo(number)


def enqueue_bulk(count: int) -> object:
    return echo.map(range(count))


def enqueue_waits(count: int) -> object:
    return [wait() for _ in range(count)]


def results_stored() -> int:
    return int(queue.result_count())


def enqueue_lag() -> Callable[[], float]:
    result = lag(time.monotonic())
    return lambda: float(result.get(blocking=True))
