"""Backends come and go under load. The clients never retry."""

import asyncio
import itertools
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import psutil

from bench.client import PATIENCE, Connection, Traffic
from bench.proxy.rig import Node, Rig
from bench.results import Row
from bench.rounds import Effort
from bench.servers import request
from bench.visitors import Visitors

_CLIENTS = 16


async def _until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.02)


async def _serving(traffic: Traffic, backend: Node) -> Node:
    start = len(traffic.replies)
    await _until(lambda: any(each.body == b"%d" % backend.port for each in traffic.replies[start:][-100:]))
    return backend


async def _stop(backend: Node) -> None:
    backend.process.terminate()
    await _until(lambda: backend.process.poll() is not None)


async def _reload(backend: Node) -> None:
    backend.process.send_signal(signal.SIGHUP)
    await _until(lambda: "Reloaded." in backend.log())


def _kill(backend: Node) -> None:
    for member in reversed(backend.members()):
        with suppress(psutil.NoSuchProcess):
            member.kill()


def gets(effort: Effort) -> Iterator[Row]:
    async def disturb(rig: Rig) -> Traffic:
        backends = [rig.backend().ready()]
        traffic = Traffic(rig.prefork(workers=2).ready().endpoint)
        async with traffic.flowing(traffic.closed_loop(Visitors(body=b""), _CLIENTS)):
            for _ in range(effort.rounds):
                backends += await asyncio.gather(*(_serving(traffic, rig.backend()) for _ in range(2)))
                await _stop(backends.pop(0))
                _kill(backends.pop(0))
            await _serving(traffic, backends[0])
        return traffic

    with Rig() as rig:
        traffic = asyncio.run(disturb(rig))
    note = f"Of {len(traffic.replies):,}, through {2 * effort.rounds} joins, and half as many stops and kills"
    work = "GETs failed as backends join, stop and are killed"
    yield Row(work, "requests", traffic.failed, lower=True, limit=0, note=note)


def posts(effort: Effort) -> Iterator[Row]:
    numbers = itertools.count()

    async def post(traffic: Traffic) -> None:
        with closing(Connection(traffic.endpoint)) as connection:
            while traffic.running:
                traffic.replies.append(await connection.send(request(body=b"%d" % next(numbers))))

    async def disturb(rig: Rig) -> Traffic:
        backends = [rig.backend() for _ in range(effort.rounds + 1)]
        for backend in backends:
            backend.ready()
        traffic = Traffic(rig.prefork(workers=2).ready().endpoint)
        async with traffic.flowing(post(traffic) for _ in range(_CLIENTS)):
            for backend in backends[1:]:
                await _reload(await _serving(traffic, backend))
                await _stop(await _serving(traffic, backend))
            await _serving(traffic, backends[0])
        return traffic

    with Rig() as rig:
        traffic = asyncio.run(disturb(rig))
        repeated = sum(count > 1 for count in Counter(rig.ledger.read_bytes().split()).values())
    during = "as backends reload and stop"
    note = f"Of {len(traffic.replies):,}, through {effort.rounds} reloads and as many stops"
    yield Row(f"POSTs failed {during}", "requests", traffic.failed, lower=True, limit=0, note=note)
    yield Row(f"POSTs delivered twice {during}", "requests", repeated, lower=True, limit=0)
