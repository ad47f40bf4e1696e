"""Memory, and what crowds of slow or idle clients cost. Memory is the PSS of the whole process tree."""

import asyncio
import http.client
import socket
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle, islice
from typing import Any

import uvloop

from bench.client import Connection, worker_pids
from bench.lineup import INTERFACES, from_wrk, launch, lineup, rows
from bench.processes import ALL_CPUS, LOAD_CPU, running_on
from bench.promises.disruption import Peers, label
from bench.results import Row
from bench.rounds import OURS, Effort, Figures, alternate
from bench.servers import Launch, Server, exchange, request, serving, stalls
from bench.visitors import Visitors

KB, MB, GB = 2**10, 2**20, 2**30
_STALLED = 1000
_OPENED_AT_ONCE = 50


def _alone(wanted: Mapping[str, Launch], measure: Callable[[Server], Figures]) -> dict[str, Figures]:
    """One server at a time, or they would share the interpreter's pages."""

    def turn(each: Launch) -> Figures:
        with Server(each) as server:
            server.wait_ready()
            return measure(server)

    return alternate(wanted, 1, turn)


def memory(effort: Effort) -> Iterator[Row]:
    def after_load(server: Server) -> Figures:
        from_wrk(Visitors())(server, 0.3)
        return {"MB": server.pss() / MB}

    def after_collection(server: Server) -> Figures:
        uvloop.run(worker_pids(server))
        return {"MB": server.pss() / MB}

    for interface in INTERFACES:
        figures = _alone(effort.pick(lineup("bare", interface, workers=2)), after_load)
        yield from rows(f"Memory of 2 bare {interface.upper()} workers", "MB", figures, "MB")
    wanted = lineup("heap", "wsgi", ["gunicorn"], workers=4, preload=True, cpus=ALL_CPUS)
    work = "Memory of 4 preloaded workers with a large heap, after garbage collection"
    yield from rows(work, "MB", _alone(effort.pick(wanted), after_collection), "MB")


def _upload(server: Server) -> None:
    with server.connect() as sock:
        sock.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % GB)
        block = bytes(MB)
        for _ in range(GB // MB):
            sock.sendall(block)
        if (reply := exchange(sock, b"")) != (200, b"%d" % GB):
            raise server.fault(f"take the upload ({reply})")


def _download(server: Server) -> None:
    """The reader is slow for the first second."""
    with server.connect() as sock:
        sock.sendall(request(f"/stream/{GB // 2**16}/{2**16}"))
        with closing(http.client.HTTPResponse(sock)) as response:
            response.begin()
            received = 0
            for _ in range(100):
                received += len(response.read(10 * KB))
                time.sleep(0.01)
            while block := response.read(MB):
                received += len(block)
    if received != GB:
        raise server.fault(f"send the download ({received:,} bytes came)")


def gigabyte(effort: Effort) -> Iterator[Row]:
    def both_ways(server: Server) -> Figures:
        return {
            "MB": max(server.peak_added(partial(transfer, server)) for transfer in (_upload, _download)) / MB
        }

    for interface in INTERFACES:
        work = f"An upload of 1 GB and a slow download of 1 GB, {interface.upper()}"
        yield from rows(work, "MB added", _alone(lineup("shapes", interface, []), both_ways), "MB", limit=50)


def _median_latency(server: Server) -> Figures:
    times = []
    with running_on(LOAD_CPU):
        for data in islice(Visitors(), 200):
            began = time.perf_counter()
            if server.fetch(data)[0] != 200:
                raise server.fault("answer")
            times.append(time.perf_counter() - began)
    return {"µs": statistics.median(times) * 1e6}


def stalled(effort: Effort) -> Iterator[Row]:
    for interface in INTERFACES:
        wanted = dict.fromkeys([OURS, "with none"], launch(OURS, "shapes", interface))
        with serving(wanted) as servers, ExitStack() as crowd:
            for data in islice(cycle(stalls("/", f"/large/{MB}")), _STALLED):
                sock = crowd.enter_context(servers[OURS].connect())
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                sock.sendall(data)
            time.sleep(1.5)  # the kernel holds a silent connection back for a second
            figures = alternate(servers, effort.rounds * 3, _median_latency)
        work = f"A request behind {_STALLED:,} stalled clients, {interface.upper()}"
        yield from rows(work, "µs", figures, "µs", times=0.5)


async def _hold_idle(server: Server, count: int) -> Figures:
    """The memory for each connection that has had an answer. Each must still be open afterwards."""
    requests = iter(Visitors())

    async def failures(connections: list[Connection]) -> int:
        failed = 0
        for start in range(0, len(connections), _OPENED_AT_ONCE):
            batch = connections[start : start + _OPENED_AT_ONCE]
            replies = await asyncio.gather(*(connection.send(next(requests)) for connection in batch))
            failed += sum(not reply.ok for reply in replies)
        return failed

    with ExitStack() as crowd:
        first, rest = (
            [crowd.enter_context(closing(Connection(server.endpoint))) for _ in range(size)]
            for size in (_OPENED_AT_ONCE, count)
        )
        errors = await failures(first)  # what a server sets up once is not a connection's
        before = server.pss()
        errors += await failures(rest)
        server.settle()
        each = (server.pss() - before) / count / KB
        errors += await failures(rest) + sum(connection.reconnects for connection in rest)
    return {"KB": each, "errors": errors}


def idle(peers: Peers, count: int, limit: float, effort: Effort, **options: Any) -> Iterator[Row]:
    for interface, names in peers.items():
        wanted = effort.pick(lineup("bare", interface, names, **options))
        figures = _alone(wanted, lambda server: uvloop.run(_hold_idle(server, count)))
        work = f"Each of {count:,} idle connections, {label(interface, **options)}"
        yield from rows(work, "KB", figures, "KB", limit=limit)
