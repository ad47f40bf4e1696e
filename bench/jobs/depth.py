"""Whether claiming and the dashboard stay quick in a store that is very full."""

import json
import socket
import statistics
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from itertools import count
from typing import Any

from bench.jobs.stores import fresh, working
from bench.processes import BenchError, free_port
from bench.results import Row
from bench.rounds import Effort, alternate
from prefork.jobs import Queue, rules
from prefork.jobs.model import Demand, Lease, Outcome

SHALLOW, DEEP = 10_000, 1_000_000
CLAIMED = 4800
BATCH = 64


def measure(store: str, effort: Effort) -> Iterator[Row]:
    """All the jobs wait in line, which is the hard case for a claim."""
    with fresh(store) as small, fresh(store) as large:
        queues = {"prefork shallow": fill(small, SHALLOW), "prefork": fill(large, DEEP)}
        rates = alternate(queues, 2 * effort.rounds, lambda queue: {"claims": claim_rate(queue)})
        deep, shallow = rates["prefork"]["claims"], {f"with {SHALLOW:,}": rates["prefork shallow"]["claims"]}
        yield Row(f"{store}: claim with {DEEP:,} stored", "jobs/s", deep, shallow, times=0.8)
        slowest = slowest_page(queues["prefork"], effort.rounds)
        yield Row(f"{store}: slowest dashboard page with {DEEP:,}", "ms", slowest, lower=True, limit=100)


def fill(url: str, jobs: int) -> Queue:
    queue = Queue(url)
    for start in range(0, jobs, SHALLOW):
        queue.named("mail").enqueue_many((f"user{n}@example.com",) for n in range(start, start + SHALLOW))
    return queue


def claim_rate(queue: Queue) -> float:
    """Claim and settle as a worker does, then put the jobs back for the next round."""
    tokens, ids = count(), list[str]()
    outcomes: list[Outcome] = []
    began = time.perf_counter()
    while len(ids) < CLAIMED:
        demand = Demand(Lease("bench", "", 60), str(next(tokens)), BATCH, ["mail"], {}, ["mail"])
        outcomes = [rules.succeeded(claim, "null") for claim in queue.store.exchange(outcomes, demand).claims]
        ids += [outcome.id for outcome in outcomes]
    queue.store.exchange(outcomes)
    rate = len(ids) / (time.perf_counter() - began)
    queue.retry(*ids)
    return rate


def slowest_page(queue: Queue, rounds: int) -> float:
    """Milliseconds for the slowest of the dashboard's requests, each taken as its median."""
    queue.pause()
    port = free_port()
    with working(queue.url, "--admin", f"127.0.0.1:{port}") as tree:
        tree.wait_until(lambda: len(queue.workers()) > 2 and _listens(port), "start")
        connection = HTTPConnection("127.0.0.1", port, timeout=30)

        def get(path: str) -> Any:
            connection.request("GET", f"/api/{path}")
            response = connection.getresponse()
            if response.status != 200:
                raise BenchError(f"/api/{path} answered {response.status}.")
            return json.load(response)

        def milliseconds(path: str) -> float:
            began = time.perf_counter()
            get(path)
            return (time.perf_counter() - began) * 1000

        far = get("jobs?search=absent")["cursor"]
        paths = ["status", "stats", "throughput?span=86400&step=1200", "jobs", "jobs?state=failed"]
        paths += [f"jobs/{far}", f"jobs?state=queued&task=mail&cursor={far}"]
        paths += ["jobs?search=example.com", "jobs?search=absent"]
        return max(statistics.median(milliseconds(path) for _ in range(rounds)) for path in paths)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
