"""Memory, idle CPU, and what crowds of slow or idle clients cost. Memory is the PSS of the whole tree."""

import http.client
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import cycle, islice

import uvloop

from bench.client import worker_pids
from bench.lineup import launch, launches, race, rate_row
from bench.processes import ALL_CPUS, LOAD_CPU, BenchError, running_on
from bench.results import Row
from bench.rounds import Effort, Figures, alternate
from bench.servers import Launch, Server, exchange, request, serving
from bench.targets.speed import HELLO

MB = 2**20
STALLED, IDLE = 1000, 10_000
_INTERFACES = ("WSGI", "ASGI")
# Silent; half a head; half a body; and a response that is never read.
_STALLS = [b"", request()[:20], request(body=bytes(2000))[:-1000], request(f"/large/{MB}")]


def _memory_after(wanted: Launch, use: Callable[[Server], object]) -> float:
    """One server at a time, or they would share the interpreter's pages."""
    with Server(wanted) as server:
        server.wait_ready()
        use(server)
        return server.pss() / MB


def memory(effort: Effort) -> Iterator[Row]:
    wanted = launches([*_INTERFACES, "uvicorn", "granian ASGI", "gunicorn"], "hello", workers=2)
    used = {name: _memory_after(each, lambda server: HELLO(server, 0.3)) for name, each in wanted.items()}
    ours, peers = {name: used.pop(name) for name in _INTERFACES}, {"uvicorn": used.pop("uvicorn")}
    for name, figure in ours.items():
        yield Row(
            f"Memory, hello world on 2 workers, {name}", "MB", figure, peers, True, times=1, beside=used
        )


def preload(effort: Effort) -> Iterator[Row]:
    wanted = launches(["WSGI", "gunicorn"], "heap", workers=4, preload=True, cpus=ALL_CPUS)
    used = {
        name: _memory_after(each, lambda it: uvloop.run(worker_pids(it))) for name, each in wanted.items()
    }
    work = "Memory, 4 preloaded workers with a large heap, after garbage collection"
    yield Row(work, "MB", used.pop("WSGI"), used, lower=True, times=2)


def upload(server: Server, size: int) -> None:
    with server.connect() as sock:
        sock.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % size)
        block = bytes(MB)
        for _ in range(size // MB):
            sock.sendall(block)
        if (reply := exchange(sock, b"")) != (200, b"%d" % size):
            raise server.fault(f"take the upload ({reply})")


def download(server: Server, size: int, slow_seconds: float = 0) -> None:
    with server.connect() as sock:
        sock.sendall(request(f"/stream/{size // 2**16}/{2**16}"))
        with closing(http.client.HTTPResponse(sock)) as response:
            response.begin()
            received, until = 0, time.monotonic() + slow_seconds
            while time.monotonic() < until:
                received += len(response.read(MB // 100))
                time.sleep(0.01)
            while block := response.read(MB):
                received += len(block)
    if received != size:
        raise server.fault(f"send the download ({received:,} bytes came)")


def gigabyte(effort: Effort) -> Iterator[Row]:
    transfers: dict[str, Callable[[Server], None]] = {
        "upload": lambda server: upload(server, 1024 * MB),
        "download, read at 1 MB/s for its first 2 s": lambda server: download(server, 1024 * MB, 2),
    }
    for name in _INTERFACES:
        for what, transfer in transfers.items():
            with serving(launches([name], "varied")) as servers:
                added = servers[name].peak_added(partial(transfer, servers[name])) / MB
            yield Row(f"1 GB {what}, {name}", "MB added", added, lower=True, limit=50)


def _median_latency(server: Server) -> Figures:
    times = []
    with running_on(LOAD_CPU):
        for _ in range(200):
            began = time.perf_counter()
            if server.fetch(request())[0] != 200:
                raise server.fault("answer")
            times.append(time.perf_counter() - began)
    return {"µs": statistics.median(times) * 1e6}


def stalled(effort: Effort) -> Iterator[Row]:
    for name in _INTERFACES:
        wanted = dict.fromkeys(["crowded", "idle"], launch(name, "varied"))
        with serving(wanted) as servers, ExitStack() as crowd:
            for data in islice(cycle(_STALLS), STALLED):
                sock = crowd.enter_context(servers["crowded"].connect())
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                sock.sendall(data)
            time.sleep(1.5)  # the kernel holds a silent connection back for a second
            figures = alternate(servers, effort.rounds * 3, _median_latency)
        work = f"A request behind {STALLED:,} stalled clients, {name}"
        yield Row(
            work, "median µs", figures["crowded"]["µs"], {"idle": figures["idle"]["µs"]}, True, times=0.5
        )


def hold(server: Server, count: int, crowd: ExitStack) -> list[socket.socket]:
    """Open keep-alive connections that have each had an answer."""
    socks = []
    for _ in range(count):
        socks.append(sock := crowd.enter_context(server.connect()))
        if exchange(sock, request())[0] != 200:
            raise BenchError(f"The server refused connection {len(socks):,}.")
    return socks


def _answers(sock: socket.socket) -> bool:
    with suppress(OSError, http.client.HTTPException):
        return exchange(sock, request())[0] == 200
    return False


def idle_connections(effort: Effort) -> Iterator[Row]:
    for name in _INTERFACES:
        wanted = dict.fromkeys(["crowded", "none"], launch(name, "hello"))
        with serving(wanted) as servers, ExitStack() as crowd:
            before = servers["crowded"].pss()
            socks = hold(servers["crowded"], IDLE, crowd)
            each = (servers["crowded"].pss() - before) / IDLE / 1024
            figures = race(servers, Effort(effort.seconds / 2, effort.rounds * 2), HELLO)
            dropped = IDLE - sum(map(_answers, socks))
        work = f"{IDLE:,} idle connections, {name}"
        yield Row(work, "KB each", each, lower=True, limit=5, errors=dropped)
        yield rate_row(f"Hello world beside {work}", figures, "crowded", ["none"], times=0.9)


def idle_cpu(effort: Effort) -> Iterator[Row]:
    wanted = launches([*_INTERFACES, "gunicorn", "uvicorn", "granian ASGI"], "hello", workers=2)
    with serving(wanted) as servers:
        before, seconds = {name: server.cpu() for name, server in servers.items()}, 4
        time.sleep(seconds)
        used = {name: (server.cpu() - before[name]).total / seconds * 100 for name, server in servers.items()}
    for name, figure in {name: used.pop(name) for name in _INTERFACES}.items():
        yield Row(
            f"An idle server of 2 workers, {name}", "% of a core", figure, lower=True, limit=0.5, beside=used
        )
