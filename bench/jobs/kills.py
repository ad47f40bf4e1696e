"""Jobs through a hail of SIGKILLs, aimed at random at the job workers and their keeper."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

from bench.jobs.stores import fresh, working
from bench.processes import Tree
from bench.results import Row
from bench.rounds import Effort
from prefork.jobs import Queue

JOBS = 10_000
KILLS = 50


def measure(store: str, effort: Effort) -> Iterator[Row]:
    with fresh(store) as url, working(url) as tree:
        delay = statistics.median(rerun_delay(Queue(url), tree) for _ in range(effort.rounds))
    yield Row(f"{store}: kill a worker, to its job's next start", "ms", delay * 1000, lower=True, limit=1000)
    with fresh(store) as url:
        lost, stuck = hail(Queue(url))
    work = f"{store}: {JOBS:,} jobs through {KILLS} kills"
    yield Row(work, "lost or stuck", lost + stuck, lower=True, limit=0)


def rerun_delay(queue: Queue, tree: Tree) -> float:
    job = queue.enqueue("hang_once")
    tree.wait_until(lambda: job.refresh().message, "start the job")
    killed_at = time.monotonic()
    psutil.Process(int(job.message or "")).kill()
    return float(job.wait(30) - killed_at)


def hail(queue: Queue) -> tuple[int, int]:
    """How many jobs are missing, failed or have a wrong result; and how many never ended."""
    ids = [job.id for job in queue.named("nap").enqueue_many((number,) for number in range(JOBS))]
    with working(queue.url) as tree:
        for step in range(1, KILLS + 1):
            due = step * JOBS // (KILLS + 2)
            tree.wait_until(lambda: queue.counts()["complete"] >= due and kill_one(tree), "go on")  # noqa: B023
        deadline = time.monotonic() + 20
        while not is_empty(queue) and time.monotonic() < deadline:
            time.sleep(0.05)
    jobs = queue.get_many(ids)
    stuck = sum(not job.done for job in jobs.values())
    right = sum(job_id in jobs and jobs[job_id].result == number for number, job_id in enumerate(ids))
    return JOBS - right - stuck, stuck


def is_empty(queue: Queue) -> bool:
    counts = queue.counts()
    return not counts["queued"] + counts["delayed"] + counts["active"]


def kill_one(tree: Tree) -> bool:
    """Workers and the keeper are the master's grandchildren."""
    with suppress(psutil.NoSuchProcess, IndexError):
        templates = psutil.Process(tree.process.pid).children()
        victim = random.choice([each for template in templates for each in template.children()])
        if victim.status() != psutil.STATUS_ZOMBIE:
            victim.kill()
            return True
    return False
