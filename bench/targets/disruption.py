"""What clients see while a worker is slow, reloaded or killed. Two workers, on all the CPUs."""

import asyncio
import os
import random
import signal
import time
from collections.abc import Iterator
from contextlib import closing

import uvloop

from bench.client import PATIENCE, Connection, Traffic, order, worker_pids
from bench.lineup import THREADS, column, launch, launches
from bench.processes import ALL_CPUS, BenchError
from bench.results import Row
from bench.rounds import Effort, Figures, alternate
from bench.servers import Launch, Server, request, serving

RELOADS = 20
_PAIR = {"workers": 2, "cpus": ALL_CPUS}
_HANDLERS = {"1 ms": "/quick", "trivial": "/"}


async def _quick_among_slow(server: Server, seconds: float) -> Figures:
    quick, slow = Traffic(server.port), Traffic(server.port)
    async with quick.flowing(quick.paced(request("/quick"), 64, 250)):
        await asyncio.sleep(0.3)  # every connection is open by now
        quick.replies.clear()
        async with slow.flowing(slow.paced(request("/slow"), 1, 2)):
            await asyncio.sleep(seconds - 0.05)
    return {"p99": quick.latency(99), "errors": quick.failed + slow.failed}


def mixed(effort: Effort) -> Iterator[Row]:
    pinning, threaded = ["uvicorn", "granian WSGI"], f"granian, {THREADS} threads"
    with serving(launches(["WSGI", "ASGI", *pinning, threaded, "gunicorn"], "paced", **_PAIR)) as servers:
        # A 99th percentile needs hundreds of requests, so the turns are longer and fewer.
        seconds, rounds = max(effort.seconds * 4, 2), (effort.rounds + 1) // 2
        figures = alternate(servers, rounds, lambda server: uvloop.run(_quick_among_slow(server, seconds)))
    for name in ("WSGI", "ASGI"):
        work, p99 = f"p99 of 1 ms requests among 200 ms ones, {name}", figures[name]["p99"]
        peers, beside = column(figures, "p99", pinning), column(figures, "p99", [threaded, "gunicorn"])
        yield Row(work, "ms", p99, peers, True, times=10, beside=beside, errors=int(figures[name]["errors"]))
        yield Row(f"{work}, against gunicorn", "ms", p99, column(figures, "p99", ["gunicorn"]), True, times=1)


async def _reload_under_load(server: Server) -> Traffic:
    traffic = Traffic(server.port)
    # Half of the reloads meet each handler: a slow one gives connections back, a trivial one keeps them.
    for path in _HANDLERS.values():
        traffic.running = True
        async with traffic.flowing(traffic.closed_loop(request(path, body=bytes(1000)), 32)):
            for _ in range(RELOADS // len(_HANDLERS)):
                status, output = await order(server, "reload")
                if status:
                    raise BenchError(f"A reload failed:\n{output}")
    if len({reply.pid for reply in traffic.replies if reply.ok}) <= RELOADS:
        raise BenchError("The reloads did not replace the workers.")
    return traffic


def reload(effort: Effort) -> Iterator[Row]:
    for name in ("WSGI", "ASGI"):
        with serving(launches([name], "paced", **_PAIR)) as servers:
            traffic = uvloop.run(_reload_under_load(servers[name]))
        work, note = (
            f"{RELOADS} reloads under keep-alive POSTs, {name}",
            f"{len(traffic.replies):,} were sent",
        )
        yield Row(work, "failed requests", traffic.failed, lower=True, limit=0, note=note)
        yield Row(work, "reconnects", traffic.reconnects, lower=True, limit=0)


async def _kill_under_load(server: Server, path: str) -> int:
    traffic = Traffic(server.port)
    async with traffic.flowing(traffic.closed_loop(request(path), 32)):
        await asyncio.sleep(0.25)
        os.kill(next(reply.pid for reply in reversed(traffic.replies) if reply.ok), signal.SIGKILL)
        await asyncio.sleep(0.25)
    return traffic.failed


def kill(effort: Effort) -> Iterator[Row]:
    def worst(name: str, path: str) -> float:
        failures = []
        for _ in range(effort.rounds):
            # A new server each time, as granian gives up if a worker dies twice within a few seconds.
            with serving(launches([name], "paced", **_PAIR)) as servers:
                failures.append(uvloop.run(_kill_under_load(servers[name], path)))
        return max(failures)

    peers = {name: worst(name, "/quick") for name in ("gunicorn", "uvicorn", "granian WSGI")}
    for handler, path in _HANDLERS.items():
        for name in ("WSGI", "ASGI"):
            work, beside = (
                f"kill -9 of a worker under 32 clients, {handler} {name}",
                peers if path == "/quick" else {},
            )
            yield Row(work, "most requests failed", worst(name, path), lower=True, limit=1, beside=beside)


async def _until_serving_again(server: Server) -> Figures:
    pids = await worker_pids(server)
    await asyncio.sleep(random.uniform(0.1, 0.6))  # uvicorn looks at its workers twice a second
    began = time.perf_counter()
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    async with asyncio.timeout(PATIENCE):
        while True:
            with closing(Connection(server.port)) as connection:
                if (reply := await connection.send(request("/items/7"))).ok:
                    return {"ms": (reply.ended - began) * 1000}
            await asyncio.sleep(0.001)


def respawn(effort: Effort) -> Iterator[Row]:
    def once(wanted: Launch) -> Figures:
        with serving({"": wanted}) as servers:
            return uvloop.run(_until_serving_again(servers[""]))

    wanted = launches(["WSGI", "uvicorn", "gunicorn"], "on_django", preload=True, **_PAIR)
    figures = alternate(wanted, effort.rounds, once)
    work = "From kill -9 of both workers to an answer, preloaded Django"
    peers, beside = column(figures, "ms", ["uvicorn"]), column(figures, "ms", ["gunicorn"])
    yield Row(work, "ms", figures["WSGI"]["ms"], peers, True, times=10, limit=50, beside=beside)


async def _steady_then_reloading(server: Server, steady_seconds: float) -> tuple[Traffic, Traffic]:
    old, traffic = await worker_pids(server), Traffic(server.port)
    async with traffic.flowing(traffic.paced(request("/quick"), 8, 200)):
        await asyncio.sleep(0.2 + steady_seconds)
        steady = Traffic(server.port, traffic.replies[16:])
        traffic.replies.clear()
        server.process.send_signal(signal.SIGHUP)
        await traffic.until_replaced(old)
    return steady, traffic


def slow_reload(effort: Effort) -> Iterator[Row]:
    env = {"BENCH_IMPORT_SECONDS": "5"}
    with (
        Server(launch("WSGI", "paced", cpus=ALL_CPUS), env) as ours,
        Server(launch("gunicorn", "paced", cpus=ALL_CPUS), env) as theirs,
    ):
        ours.wait_ready()
        theirs.wait_ready()
        steady, reloading = uvloop.run(_steady_then_reloading(ours, 5.5))
        _, gunicorn = uvloop.run(_steady_then_reloading(theirs, 0))
    yield Row(
        "Worst latency of 1 ms requests while one worker reloads an app that takes 5 s to import",
        "ms",
        reloading.latency(100),
        {"steady": steady.latency(100)},
        lower=True,
        times=0.5,
        beside={"gunicorn": gunicorn.latency(100)},
        errors=steady.failed + reloading.failed,
    )
