"""Jobs through a hail of SIGKILLs, aimed at random at the job workers and their keeper."""

import importlib
import os
import random
import sys
import time
from contextlib import suppress

import psutil

from bench.jobs.stores import fresh
from bench.processes import Tree
from bench.rounds import Figures
from prefork.jobs import Queue

JOBS = 10_000
KILLS = 50


def measure(store: str) -> Figures:
    with fresh(store) as url:
        os.environ["BENCH_STORE"] = url
        command = [sys.executable, *importlib.import_module("bench.jobs.apps.on_prefork").WORK]
        queue = Queue(url)
        ids = [job.id for job in queue.named("nap").enqueue_many((number,) for number in range(JOBS))]
        with Tree(command) as tree:
            kills = 0
            for step in range(1, KILLS + 1):
                tree.wait_until(lambda: queue.counts()["complete"] >= step * JOBS // (KILLS + 2), "go on")  # noqa: B023
                kills += kill_one(tree)
            deadline = time.monotonic() + 20
            while not is_empty(queue) and time.monotonic() < deadline:
                time.sleep(0.05)
        jobs = queue.get_many(ids)
        stuck = sum(not job.done for job in jobs.values())
        right = sum(job_id in jobs and jobs[job_id].result == number for number, job_id in enumerate(ids))
        return {"kills": kills, "lost": JOBS - right - stuck, "stuck": stuck}


def is_empty(queue: Queue) -> bool:
    counts = queue.counts()
    return not counts["queued"] + counts["delayed"] + counts["active"]


def kill_one(tree: Tree) -> bool:
    """Workers and the keeper are the master's grandchildren."""
    for _ in range(100):
        with suppress(psutil.NoSuchProcess, IndexError):
            master = psutil.Process(tree.process.pid)
            victim = random.choice([each for template in master.children() for each in template.children()])
            if victim.status() != psutil.STATUS_ZOMBIE:
                victim.kill()
                return True
        time.sleep(0.01)
    return False
