"""Faults that need a server of their own. Each docstring is the rule."""

import asyncio
import os
import signal
import socket
from time import perf_counter

import uvloop

from bench.client import Traffic, ask_once
from bench.lineup import launch
from bench.processes import ALL_CPUS, cpu_clock
from bench.rounds import OURS
from bench.servers import HOST, Server, request
from bench.soak.record import Record
from bench.visitors import Visitors

_LOW_LIMIT, _IN_FLIGHT, _HELD_SECONDS = 128, 200, 3


async def _kill_master(server: Server, record: Record) -> None:
    """The master is killed while both workers are deep in a call. Within 1 s, the port can be bound."""
    calls = asyncio.gather(*(ask_once(server.endpoint, request("/stuck"), 3) for _ in range(2)))
    await asyncio.sleep(0.5)
    server.process.kill()
    await asyncio.sleep(1)
    try:
        socket.create_server((HOST, server.port)).close()
    except OSError as error:
        record.fault(perf_counter(), f"1 s after the master was killed, its port gave {error!r}")
    await calls


async def _hold_descriptors(server: Server, record: Record) -> None:
    """Another process of the user has more descriptors in flight than the server may, across a reload.

    The server logs it, the master takes under half of a CPU, and every request is answered in the end.
    """
    traffic, logged = Traffic(server.endpoint), len(server.log())
    async with traffic.flowing(traffic.paced(Visitors("/quick"), 8, 100)):
        near, far = socket.socketpair()
        with near, far, open(os.devnull) as anything:
            socket.send_fds(near, [b"."], [anything.fileno()] * _IN_FLIGHT)
            before = cpu_clock(server.process.pid)
            await asyncio.sleep(_HELD_SECONDS / 3)
            server.process.send_signal(signal.SIGHUP)
            await asyncio.sleep(_HELD_SECONDS * 2 / 3)
            share = (cpu_clock(server.process.pid) - before) / _HELD_SECONDS
        await asyncio.sleep(1)
    complaints = {
        f"the master took {share:.0%} of a CPU": share > 0.5,
        f"{traffic.failed} requests failed": traffic.failed,
        "the log did not mention descriptors": "descriptor" not in server.log()[logged:].lower(),
    }
    for complaint in filter(complaints.get, complaints):
        record.fault(perf_counter(), f"with too many descriptors in flight, {complaint}")


def _limited() -> tuple[str, ...]:
    """Either of these capabilities lifts the kernel's limit on descriptors in flight."""
    humbled = ("setpriv", "--bounding-set=-sys_admin,-sys_resource") if os.geteuid() == 0 else ()
    return (*humbled, "prlimit", f"--nofile={_LOW_LIMIT}")


DRILLS = {"kill-master": _kill_master, "descriptors-in-flight": _hold_descriptors}


def run(name: str, interface: str, tls: bool, record: Record) -> None:
    wanted = launch(OURS, "paced", interface, workers=2, cpus=ALL_CPUS, tls=tls, under=_limited())
    with Server(wanted) as server:
        server.wait_ready()
        record.note(name, perf_counter())
        uvloop.run(DRILLS[name](server, record))
