"""Each kind of input, on each interface, beside the peers."""

import random
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from websockets.frames import Opcode

from bench import echoes
from bench.lineup import (
    INTERFACES,
    PER_CPU_SECOND,
    from_wrk,
    launch,
    lineup,
    per_cpu_second,
    race,
    rate_rows,
    start_and_race,
)
from bench.results import Row, Suite
from bench.rounds import OURS, Effort
from bench.servers import Server, serving
from bench.visitors import SEED, Visitors

METHOD = """
One worker, pinned as for the rows on speed, and the same varied heads. Each server's answer is checked before
it is timed. Where the client needs more CPU than a server does, the figure is for each second of the server's
CPU. Only granian, of the peers, serves static files.
"""

KB, MB = 2**10, 2**20
_PEERS = {"wsgi": ("granian", "gunicorn"), "asgi": ("granian", "h2corn", "uvicorn")}
_HANDLER = f"{OURS} handler"
_HANDLERS = {"wsgi": "shaped_handler", "asgi": "shaped_async_handler"}


@dataclass(frozen=True)
class Case:
    work: str
    visitors: Visitors
    answer: bytes = b"0"
    """The body that every server must give to the first request."""
    connections: int = 64
    options: Mapping[str, Any] = field(default_factory=dict)
    per_cpu: bool = False
    """Whether the client costs more than a server, so that the plain rate would be the client's."""


def _get(path: str = "/items/<number>", **more: Any) -> Visitors:
    return Visitors(path, b"", **more)


_EXTRA_HEADERS = tuple((f"X-Detail-{number}", f"{number}-<serial>") for number in range(60))
_CHUNKS = b"400\r\n%b\r\n" % bytes(KB) * 64 + b"0\r\n\r\n"

CASES = {
    "headers": Case("60 more headers", _get(headers=_EXTRA_HEADERS)),
    "post-64k": Case("POST of 64 KB", Visitors(body=bytes(64 * KB)), b"65536", 16),
    "post-1m": Case("POST of 1 MB", Visitors(body=bytes(MB)), b"%d" % MB, 8, per_cpu=True),
    "post-chunks": Case(
        "POST of 64 chunks of 1 KB",
        Visitors(body=_CHUNKS, headers=(("Transfer-Encoding", "chunked"),)),
        b"65536",
        16,
    ),
    "reply-32k": Case("Answer of 32 KB", _get(f"/large/{32 * KB}"), b"x" * 32 * KB),
    "reply-1m": Case("Answer of 1 MB", _get(f"/large/{MB}"), b"x" * MB, 8, per_cpu=True),
    "stream": Case("Stream of 50 pieces of 200 B", _get("/stream/50/200"), b"x" * 10_000, 16),
    "close": Case("One request for each connection", _get(headers=(("Connection", "close"),)), per_cpu=True),
    "one-client": Case("One client", _get(), connections=1),
    "access-log": Case("Access log on", _get(), options={"access_log": True}),
}


def _measure(case: Case, effort: Effort, peers: Mapping[str, tuple[str, ...]] = _PEERS) -> Iterator[Row]:
    def check(server: Server) -> None:
        status, body = server.fetch(next(iter(case.visitors)))
        if (status, body) != (200, case.answer):
            raise server.fault(f"answer rightly ({status} {body[:80]!r})")

    for interface, names in peers.items():
        wanted = lineup("shapes", interface, names, **case.options)
        if _HANDLER in effort.only:  # handlers share most of their path with apps, so they run on request
            wanted[_HANDLER] = launch(OURS, "handlers", _HANDLERS[interface], **case.options)
        with serving(effort.pick(wanted), check) as servers:
            figures = race(servers, effort, from_wrk(case.visitors, connections=case.connections))
        figures, unit = (per_cpu_second(figures), PER_CPU_SECOND) if case.per_cpu else (figures, "requests/s")
        for ours, what in ((OURS, ""), (_HANDLER, "a handler beside ")):
            yield from rate_rows(f"{case.work}, {what}{interface.upper()}", figures, ours, unit, times=1)


def _static(size: int, effort: Effort) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "file.bin").write_bytes(content := random.Random(SEED).randbytes(size))
        options = {"static": Path(directory)}
        case = Case(
            f"Static file of {size // KB:,} KB", _get("/static/file.bin"), content, 16, options, size >= MB
        )
        yield from _measure(case, effort, dict.fromkeys(INTERFACES, ("granian",)))


def _websocket(work: str, size: int, opcode: Opcode, effort: Effort) -> Iterator[Row]:
    wanted = lineup("shapes", "asgi", _PEERS["asgi"], websocket=True)
    figures = start_and_race(wanted, effort, echoes.load(size, opcode))
    yield from rate_rows(f"WebSocket echo of {work}", figures, unit="messages/s", times=1)


SUITE = Suite(
    "Other inputs",
    METHOD,
    {
        **{name: partial(_measure, case) for name, case in CASES.items()},
        "static-4k": partial(_static, 4 * KB),
        "static-1m": partial(_static, MB),
        "websocket-100": partial(_websocket, "100 B of text", 100, Opcode.TEXT),
        "websocket-64k": partial(_websocket, "64 KB", 64 * KB, Opcode.BINARY),
    },
    Effort(seconds=0.3, rounds=3),
)
