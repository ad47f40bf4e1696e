"""What a request costs the proxy, and how well it spreads them."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from functools import partial

from bench import wrk
from bench.client import Traffic
from bench.processes import SERVER_CPU
from bench.proxy.rig import Node, Rig
from bench.results import Row
from bench.rounds import Effort, Figures, alternate
from bench.servers import request

_BROWSER = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Language": "en-US,en;q=0.5",
    "Accept-Encoding": "gzip, deflate, br",
    "Cookie": "session=6f1ed002ab5595859014ebf0951522d9",
}
_SLOW = 0.05
_RATE = 1000


def _split(figures: dict[str, Figures], column: str) -> tuple[float, dict[str, float], int]:
    """Ours, everyone else's, and our errors."""
    others = {name: each[column] for name, each in figures.items()}
    return others.pop("prefork"), others, int(figures["prefork"]["errors"])


def cost(effort: Effort) -> Iterator[Row]:
    def measure(data: bytes, proxy: Node) -> Figures:
        run = wrk.run(proxy, f"http://{proxy.address}", data, seconds=effort.seconds)
        return {"rate": run.served / run.cpu.total, "errors": run.errors}

    with Rig() as rig:
        backends = [rig.instant_backend().ready()]
        proxies = {
            "prefork": rig.prefork(backends, SERVER_CPU).ready(),
            "nginx": rig.nginx(backends, SERVER_CPU).ready(),
            "HAProxy": rig.haproxy(backends, SERVER_CPU).ready(),
        }
        for work, data, times in (
            ("Small responses", request(), 0.7),
            (
                "The same, with a browser's headers and a new URL and ETag each time",
                request(f"/?{wrk.UNIQUE}", _BROWSER),
                None,
            ),
        ):
            ours, others, errors = _split(alternate(proxies, effort.rounds, partial(measure, data)), "rate")
            peers = {"nginx": others.pop("nginx")}
            yield Row(work, "requests/CPU s", ours, peers, times=times, beside=others, errors=errors)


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
            "prefork": rig.prefork(backends).ready(),
            "nginx": rig.nginx(backends).ready(),
            "nginx least_conn": rig.nginx(backends, balance="least_conn;").ready(),
            "HAProxy leastconn": rig.haproxy(backends, balance="leastconn").ready(),
        }
        ours, others, errors = _split(alternate(proxies, effort.rounds, measure), "p99")
    peers = {"nginx": others.pop("nginx")}
    yield Row("p99 with one slow backend of three", "ms", ours, peers, True, 2, beside=others, errors=errors)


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
