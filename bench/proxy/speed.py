"""What a request costs the proxy, and how well it avoids a slow backend."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bench import wrk
from bench.client import Traffic
from bench.lineup import PER_CPU_SECOND, figures_of, per_cpu_second, rate_rows, rows
from bench.processes import SERVER_CPU
from bench.proxy.rig import Node, Rig
from bench.results import Row
from bench.rounds import OURS, Effort, Figures, alternate, excusing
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
        return figures_of(run)

    with Rig() as rig:
        backends = [rig.instant_backend().ready()]
        proxies = {
            OURS: partial(rig.prefork, backends, SERVER_CPU),
            "nginx": partial(rig.nginx, backends, SERVER_CPU),
        }
        figures = alternate(_started(proxies, effort), effort.rounds, measure)
    yield from rate_rows("Relaying", per_cpu_second(figures), unit=PER_CPU_SECOND, times=0.8)


async def _flow(proxy: Node, seconds: float) -> Traffic:
    traffic = Traffic(proxy.endpoint)
    async with traffic.flowing(traffic.paced(Visitors(), 64, _RATE)):
        await asyncio.sleep(seconds)
    return traffic


def slow_backend(effort: Effort) -> Iterator[Row]:
    def measure(proxy: Node) -> Figures:
        traffic = asyncio.run(_flow(proxy, effort.seconds))
        return {"p99": traffic.latency(99), "errors": traffic.failed}

    with Rig() as rig:
        backends = [each.ready() for each in [rig.backend(), rig.backend(), rig.backend(_SLOW)]]
        proxies = {
            OURS: partial(rig.prefork, backends),
            "nginx": partial(rig.nginx, backends),
            "nginx least_conn": partial(rig.nginx, backends, balance="least_conn;"),
        }
        figures = alternate(_started(proxies, effort), effort.rounds, measure)
    yield from rows("p99 with one slow backend of three", "ms", figures, "p99")
