"""RQ, with the worker class that does not fork for each job."""

import os
import time
from collections.abc import Callable

import redis
import rq

from bench.jobs.apps import WORKERS

_url = os.environ["BENCH_STORE"]
queue = rq.Queue(connection=redis.Redis.from_url(_url))

WORK = ["-m", "rq.cli", "worker-pool", "-q", "-n", WORKERS, "-u", _url, "-w", "rq.worker.SimpleWorker"]


def echo(number: int) -> int:
    return number


def lag(sent: float) -> float:
    return time.monotonic() - sent


def enqueue(number: int) -> object:
    return queue.enqueue(echo, number)


def enqueue_bulk(count: int) -> object:
    return queue.enqueue_many([queue.prepare_data(echo, (number,)) for number in range(count)])


def results_stored() -> int:
    return int(queue.finished_job_registry.get_job_count(cleanup=False))


def enqueue_lag() -> Callable[[], float]:
    job = queue.enqueue(lag, time.monotonic())

    def fetch() -> float:
        result = job.latest_result(timeout=10)
        assert result is not None and result.return_value is not None
        return float(result.return_value)

    return fetch
