"""Whether claiming and looking stay quick in a store that is very full."""

import time
from collections.abc import Callable
from itertools import count

from bench.jobs.stores import fresh
from bench.rounds import Figures, alternate
from prefork.jobs import Queue, rules
from prefork.jobs.model import Demand, Lease, Outcome

SHALLOW = 10_000
CLAIMED = 4800
BATCH = 64


def measure(store: str, deep: int) -> dict[str, Figures]:
    """Figures for "shallow" and "deep". All the jobs wait in line, which is the hard case for a claim."""
    with fresh(store) as small, fresh(store) as large:
        queues = {"shallow": fill(small, SHALLOW), "deep": fill(large, deep)}
        figures = alternate(queues, 7, lambda queue: {"claims": claim_rate(queue)})
        figures["deep"] |= alternate({"": queues["deep"]}, 3, lambda queue: {"page": slowest_page(queue)})[""]
        return figures


def fill(url: str, jobs: int) -> Queue:
    queue = Queue(url)
    for start in range(0, jobs, SHALLOW):
        queue.named("mail").enqueue_many(
            (f"user{number}@example.com",) for number in range(start, start + SHALLOW)
        )
    return queue


def claim_rate(queue: Queue) -> float:
    """Claim and settle as a worker does, then put the jobs back for the next round."""
    tokens, ids = count(), list[str]()
    outcomes: list[Outcome] = []
    began = time.perf_counter()
    while len(ids) < CLAIMED:
        demand = Demand(Lease("bench", "", 60), str(next(tokens)), BATCH, ["mail"], {})
        outcomes = [rules.succeeded(claim, "null") for claim in queue.store.exchange(outcomes, demand).claims]
        ids += [outcome.id for outcome in outcomes]
    queue.store.exchange(outcomes)
    rate = len(ids) / (time.perf_counter() - began)
    queue.retry(*ids)
    return rate


def slowest_page(queue: Queue) -> float:
    """Milliseconds for the slowest of the things that a dashboard asks."""
    halfway = queue.page(search="no such text").cursor
    views: list[Callable[[], object]] = [
        lambda: (queue.counts_by_task(), queue.throughput(), queue.workers(), queue.paused(), queue.page()),
        lambda: queue.page("failed"),
        lambda: queue.page("queued", task="mail", cursor=halfway),
        lambda: queue.page(search="example.com"),
        lambda: queue.page(search="no such text"),
    ]
    times = []
    for view in views:
        began = time.perf_counter()
        view()
        times.append(time.perf_counter() - began)
    return max(times) * 1000
