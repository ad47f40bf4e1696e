"""Ten times the work should take no more than ten times the CPU and the memory."""

import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from bench import pump
from bench.lineup import launch
from bench.matrix.serving import MB, chunked
from bench.processes import ALL_CPUS
from bench.results import Row
from bench.rounds import Effort
from bench.servers import Server, exchange, request
from bench.targets.resources import download, hold, upload

LIMIT = 13
"""Ten, and some room for noise and for what no longer fits the CPU's caches. A square law would show 100."""


def _ask(server: Server, data: bytes, times: int = 1) -> None:
    with server.connect() as sock:
        for _ in range(times):
            if (status := exchange(sock, data)[0]) != 200:
                raise server.fault(f"answer 200 ({status})")


def _pipeline(server: Server, count: int) -> None:
    with server.connect() as sock, sock.makefile("rb") as replies:
        data = request() * (count - 1) + request(headers={"Connection": "close"})
        threading.Thread(target=sock.sendall, args=[data]).start()
        if replies.read().count(b"HTTP/1.1 200") != count:
            raise server.fault("answer every pipelined request")


def _connections(server: Server, count: int) -> None:
    with ExitStack() as crowd:
        hold(server, count, crowd)


def _message(server: Server, size: int) -> None:
    message, echo = pump.frames(bytes(size))
    with server.connect() as sock:
        sock.sendall(pump.UPGRADE)
        pump.read_head(sock, 101)
        sock.sendall(message)
        pump.expect(sock, echo)


# work: the usual size, and how to do that much
WORK: dict[str, tuple[int, Callable[[Server, int], None]]] = {
    "Uploaded bytes": (16 * MB, upload),
    "Downloaded bytes": (16 * MB, download),
    "Chunks in a request": (10_000, lambda server, count: _ask(server, chunked(count, 10))),
    "Chunks in a response": (3000, lambda server, count: _ask(server, request(f"/stream/{count}/10"))),
    "Bytes of cookie": (
        6000,
        lambda server, size: _ask(server, request(headers={"Cookie": "c" * size}), 200),
    ),
    "Pipelined requests": (1000, _pipeline),
    "Open connections": (1000, _connections),
    "Bytes in a WebSocket message": (MB, _message),
}


def _cost(server: Server, work: Callable[[], None], rounds: int) -> tuple[float, float]:
    """Median seconds of CPU, and the most memory added, which is counted as 1 MB at least."""
    seconds, added = [], [MB]
    for _ in range(rounds):
        before = server.cpu()
        added.append(server.peak_added(work))
        server.settle()
        seconds.append((server.cpu() - before).total)
    return statistics.median(seconds), max(added)


def _row(work: str, size: int, usual: tuple[float, float], tenfold: tuple[float, float]) -> Row:
    cpu, memory = tenfold[0] / usual[0], tenfold[1] / usual[1]
    note = f"CPU {cpu:.1f}, memory {memory:.1f}"
    return Row(
        f"{work}, {size:,} to {size * 10:,}", "growth", max(cpu, memory), lower=True, limit=LIMIT, note=note
    )


def sizes(name: str, effort: Effort) -> Iterator[Row]:
    for work, (size, do) in WORK.items():
        if do is _message and name != "ASGI":
            continue
        with Server(launch(name, "varied")) as server:
            server.wait_ready()
            costs = [_cost(server, partial(do, server, each), effort.rounds) for each in (size, size * 10)]
        yield _row(f"{name}: {work}", size, *costs)


def workers(effort: Effort) -> Iterator[Row]:
    def cost(count: int) -> tuple[float, float]:
        with Server(launch("WSGI", "hello", workers=count, cpus=ALL_CPUS)) as server:
            server.wait_ready()
            return server.cpu().total, server.pss()

    yield _row("Workers started", 3, cost(3), cost(30))
