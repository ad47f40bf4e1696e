"""What clients see while a worker is slow, reloaded or killed. Two workers, on all the CPUs.

`options` choose the protocol, so the suite for TLS and HTTP/2 takes the same measurements.
"""

import asyncio
import os
import random
import signal
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any

import uvloop

from bench.client import PATIENCE, Traffic, ask_once, order, worker_pids
from bench.lineup import INTERFACES, launch, lineup, rows
from bench.processes import ALL_CPUS, BenchError
from bench.results import Row
from bench.rounds import OURS, Effort, Figures, alternate
from bench.servers import Launch, Server, request, serving
from bench.visitors import Visitors

RELOADS = 20
Peers = Mapping[str, Sequence[str]]
"""By interface."""

_PAIR: dict[str, Any] = {"workers": 2, "cpus": ALL_CPUS}
_IMPORT_SECONDS = 2


def label(interface: str, tls: bool = False, http2: bool = False) -> str:
    return interface.upper() + (" over HTTP/2" if http2 else " over TLS" if tls else "")


async def _quick_among_slow(server: Server, seconds: float) -> Figures:
    quick = Traffic(server.endpoint)
    slow = Traffic(server.endpoint, connections=quick.connections)  # over HTTP/2, the very same one
    async with quick.flowing(quick.paced(Visitors("/quick"), 64, 250)):
        await asyncio.sleep(0.3)  # every connection is open by now
        quick.replies.clear()
        sending = asyncio.gather(*slow.paced(Visitors("/slow"), 1, 2))
        await asyncio.sleep(seconds - 0.05)
        slow.running = False
        await sending
    return {"p99": quick.latency(99), "errors": quick.failed + slow.failed}


def mixed(peers: Peers, effort: Effort, **options: Any) -> Iterator[Row]:
    seconds = max(effort.seconds, 1.5)  # a 99th percentile needs hundreds of requests
    for interface, names in peers.items():
        with serving(effort.pick(lineup("paced", interface, names, **_PAIR, **options))) as servers:
            figures = alternate(servers, effort.rounds, lambda it: uvloop.run(_quick_among_slow(it, seconds)))
        work = f"p99 of 1 ms requests among 200 ms ones, {label(interface, **options)}"
        yield from rows(work, "ms", figures, "p99", limit=10)


async def _reload_under_load(server: Server) -> Traffic:
    traffic = Traffic(server.endpoint)
    # Half of the reloads meet each handler: a slow one gives connections back, a trivial one keeps them.
    for path in ("/quick", "/"):
        part = Traffic(server.endpoint, traffic.replies)
        async with part.flowing(part.closed_loop(Visitors(path), 32)):
            for _ in range(RELOADS // 2):
                status, output = await order(server, "reload")
                if status:
                    raise BenchError(f"A reload failed:\n{output}")
        traffic.connections += part.connections
    if len({reply.pid for reply in traffic.replies if reply.ok}) <= RELOADS:
        raise BenchError("The reloads did not replace the workers.")
    return traffic


def reload(effort: Effort, **options: Any) -> Iterator[Row]:
    for interface in INTERFACES:
        with serving({OURS: launch(OURS, "paced", interface, **_PAIR, **options)}) as servers:
            traffic = uvloop.run(_reload_under_load(servers[OURS]))
        work = f"{RELOADS} reloads under load, {label(interface, **options)}"
        note = f"Of {len(traffic.replies):,} requests, {traffic.failed:,} failed"
        harm = traffic.failed + traffic.reconnects
        yield Row(work, "failed requests and closed connections", harm, lower=True, limit=0, note=note)


async def _kill_under_load(server: Server) -> Figures:
    traffic = Traffic(server.endpoint)
    async with traffic.flowing(traffic.closed_loop(Visitors("/quick"), 32)):
        await asyncio.sleep(0.25)
        if not (served := [reply for reply in traffic.replies if reply.ok]):
            raise server.fault("answer")
        os.kill(served[-1].pid, signal.SIGKILL)
        await asyncio.sleep(0.25)
    return {"failed": traffic.failed}


def _on_new_server(wanted: Launch, trial: Callable[[Server], Coroutine[Any, Any, Figures]]) -> Figures:
    with Server(wanted) as server:
        server.wait_ready()
        return uvloop.run(trial(server))


def kill(peers: Peers, effort: Effort, **options: Any) -> Iterator[Row]:
    for interface, names in peers.items():
        wanted = effort.pick(lineup("paced", interface, names, **_PAIR, **options))
        # A new server each time, as granian gives up if a worker dies twice within a few seconds.
        figures = alternate(
            wanted, effort.rounds, lambda each: _on_new_server(each, _kill_under_load), worst=True
        )
        work = f"kill -9 of a worker under 32 clients, {label(interface, **options)}"
        yield from rows(work, "most requests failed", figures, "failed", limit=1)


async def _until_serving_again(server: Server) -> Figures:
    pids = await worker_pids(server)
    await asyncio.sleep(random.uniform(0.1, 0.6))  # a master may look at its workers only now and then
    began = time.perf_counter()
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    async with asyncio.timeout(PATIENCE):
        while not (reply := await ask_once(server.endpoint, request("/items/7"))).ok:
            await asyncio.sleep(0.001)
    return {"ms": (reply.ended - began) * 1000}


def respawn(effort: Effort) -> Iterator[Row]:
    wanted = effort.pick(lineup("on_django", "wsgi", ["gunicorn"], preload=True, **_PAIR))
    figures = alternate(wanted, effort.rounds, lambda each: _on_new_server(each, _until_serving_again))
    work = "From kill -9 of both workers to an answer, preloaded Django"
    yield from rows(work, "ms", figures, "ms", limit=50)


async def _through_a_reload(server: Server) -> Figures:
    old, traffic = await worker_pids(server), Traffic(server.endpoint)
    async with traffic.flowing(traffic.paced(Visitors("/quick"), 8, 200)):
        await asyncio.sleep(0.2)
        traffic.replies.clear()
        server.process.send_signal(signal.SIGHUP)
        await traffic.until_replaced(old)
    return {"ms": traffic.latency(100), "errors": traffic.failed}


def slow_reload(effort: Effort) -> Iterator[Row]:
    slowly = ("env", f"BENCH_IMPORT_SECONDS={_IMPORT_SECONDS}")
    wanted = lineup("paced", "wsgi", ["gunicorn"], cpus=ALL_CPUS, under=slowly)
    with serving(effort.pick(wanted)) as servers:
        figures = alternate(servers, 1, lambda server: uvloop.run(_through_a_reload(server)))
    work = f"Longest wait while one worker reloads an app that takes {_IMPORT_SECONDS} s to import"
    yield from rows(work, "ms", figures, "ms")
