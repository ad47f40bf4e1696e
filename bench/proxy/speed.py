"""What a request costs the proxy, and how well it spreads them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bench import wrk
from bench.client import Traffic
from bench.lineup import figures_of, peers_in, rate_rows
from bench.processes import SERVER_CPU
from bench.proxy.rig import Node, Rig
from bench.results import Row
from bench.rounds import OURS, Effort, Figures, alternate, excusing
from bench.servers import request
from bench.visitors import Visitors

_SLOW = 0.05
_RATE = 1000


def _started(proxies: Mapping[str, Callable[[], Node]], effort: Effort) -> dict[str, Node]:
    running = {}
    for name, start in effort.pick(proxies).items():
        with excusing(name):
            running[name] = start().ready()
    return running


def cost(effort: Effort) -> Iterator[Row]:
    def measure(proxy: Node) -> Figures:
        run = wrk.run(proxy, f"http://{proxy.address}", Visitors(), seconds=effort.seconds)
        return figures_of(run) | {"rate": run.served / run.cpu.total, "client busy": 0}

    with Rig() as rig:
        backends = [rig.instant_backend().ready()]
        proxies = {
            OURS: partial(rig.prefork, backends, SERVER_CPU),
            "nginx": partial(rig.nginx, backends, SERVER_CPU),
        }
        figures = alternate(_started(proxies, effort), effort.rounds, measure)
    yield from rate_rows("Relaying", figures, unit="requests for each CPU second", times=0.8)


async def _flow(proxy: Node, seconds: float, connections: int, rate: float = 0) -> Traffic:
    traffic = Traffic(proxy.port)
    clients = (
        traffic.paced(request(), connections, rate) if rate else traffic.closed_loop(request(), connections)
    )
    async with traffic.flowing(clients):
        await asyncio.sleep(seconds)
    return traffic


def slow_backend(effort: Effort) -> Iterator[Row]:
    def measure(proxy: Node) -> Figures:
        traffic = asyncio.run(_flow(proxy, effort.seconds, 64, _RATE))
        return {"p99": traffic.latency(99), "errors": traffic.failed}

    with Rig() as rig:
        backends = [each.ready() for each in [rig.backend(), rig.backend(), rig.backend(_SLOW)]]
        proxies = {
            OURS: partial(rig.prefork, backends),
            "nginx": partial(rig.nginx, backends),
            "nginx least_conn": partial(rig.nginx, backends, balance="least_conn;"),
        }
        figures = alternate(_started(proxies, effort), effort.rounds, measure)
    own, work = figures[OURS], "p99 with one slow backend of three"
    yield Row(work, "ms", own["p99"], peers_in(figures, "p99"), lower=True, errors=int(own["errors"]))


def shares(effort: Effort) -> Iterator[Row]:
    with Rig() as rig:
        backends = [each.ready() for each in [rig.backend() for _ in range(3)]]
        proxy = rig.prefork(backends, workers=2).ready()
        for clients, connections in (("1 client", 1), ("64 clients", 64)):
            traffic = asyncio.run(_flow(proxy, 2 * effort.seconds, connections))
            served = Counter(int(reply.body) for reply in traffic.replies if reply.ok)
            off = max(abs(served[each.port] * len(backends) / served.total() - 1) for each in backends)
            work = f"Furthest of three equal backends from an equal share, {clients}"
            yield Row(work, "%", 100 * off, lower=True, limit=10, errors=traffic.failed)
