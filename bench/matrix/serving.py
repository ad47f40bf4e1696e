"""Each kind of input against each interface."""

import os
import statistics
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import direct, pump
from bench.lineup import THREADS, Load, launch, race, rate_row, repeating
from bench.processes import ALL_CPUS
from bench.results import Row
from bench.rounds import Effort
from bench.servers import Server, request, serving
from bench.wrk import UNIQUE

MB = 2**20
THREADED = f"WSGI, {THREADS} threads"
_SYNC, _ASYNC = ("granian WSGI", "gunicorn"), ("granian ASGI", "uvicorn")
PEERS = {
    "handler": _SYNC,
    "WSGI": _SYNC,
    THREADED: (f"granian, {THREADS} threads", "gunicorn gthread"),
    "async handler": _ASYNC,
    "ASGI": _ASYNC,
}
_MAIN = {name: PEERS[name] for name in ("WSGI", "ASGI")}
# Subtracting one measured time from another can leave nothing, and a geometric mean cannot take that.
_LEAST_CPU = 0.5

BROWSER = {
    "Connection": "keep-alive",
    "sec-ch-ua": '"Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Linux"',
    "Upgrade-Insecure-Requests": "1",
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Sec-Fetch-Site": "same-origin",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-Dest": "document",
    "Referer": "https://example.com/catalogue?page=2",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9",
    "Cookie": f"session={'s' * 200}; csrftoken={'c' * 64}; theme=dark",
}
_PERSONAL = {name: BROWSER[name] + UNIQUE for name in ("User-Agent", "Referer", "Cookie")}
_PERSONAL["X-Request-Id"] = UNIQUE
_CLOSING = request(headers={"Connection": "close"})


def chunked(count: int, size: int) -> bytes:
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"%x\r\n%b\r\n" % (size, bytes(size)) * count + b"0\r\n\r\n"


@dataclass(frozen=True)
class Case:
    work: str
    request: bytes = request()
    answer: bytes = b"0"
    """The body that every server must give before it is timed."""
    connections: int = 64
    options: Mapping[str, Any] = field(default_factory=dict)
    peers: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: PEERS)
    stretch: int = 1
    """How many times longer than usual a turn is."""
    load: Load | None = None
    """In place of wrk."""
    unit: str = "requests/s"


CASES = {
    "browser": Case("A browser's 15 headers", request("/catalogue?page=3", BROWSER)),
    "unique-url": Case("Unique URLs", request(f"/items/{UNIQUE}/caf%C3%A9?q={UNIQUE}")),
    "unique-headers": Case("Unique URLs and header values", request(f"/items/{UNIQUE}", BROWSER | _PERSONAL)),
    "post-small": Case("1 KB POST", request(body=bytes(1024)), b"1024"),
    "post-large": Case("1 MB POST", request(body=bytes(MB)), b"%d" % MB, 8),
    "post-chunked": Case("POST of 64 chunks of 1 KB", chunked(64, 1024), b"65536", 16),
    "reply-medium": Case("32 KB response", request("/large/32768"), b"x" * 32768),
    "reply-large": Case("1 MB response", request(f"/large/{MB}"), b"x" * MB, 8),
    "reply-chunked": Case("Response of 50 chunks of 200 B", request("/stream/50/200"), b"x" * 10_000, 16),
    "close": Case("No keep-alive", _CLOSING),
    "access-log": Case("Access log on", options={"access_log": True}),
    "tls": Case("TLS", connections=16, options={"tls": True}),
    "tls-close": Case("TLS, no keep-alive", _CLOSING, connections=16, options={"tls": True}, peers=_MAIN),
    "unix": Case(
        "Unix socket",
        options={"unix": True},
        peers={"WSGI": ("granian WSGI", "gunicorn gthread"), "ASGI": _ASYNC},
        load=pump.http(request(), b"0"),
    ),
    "connections-1": Case("1 connection", connections=1),
    "connections-5000": Case(
        "5,000 connections",
        peers={"WSGI": ("granian WSGI",), "ASGI": _ASYNC},
        stretch=5,
        load=pump.http(request(), b"0", 5000),
    ),
    "workers-32": Case(
        "32 workers", connections=256, options={"workers": 32, "cpus": ALL_CPUS}, peers=_MAIN, stretch=3
    ),
    **{
        f"websocket-{name}": Case(
            f"WebSocket echo, {work}",
            options={"websocket": True},
            peers={"ASGI": _ASYNC},
            load=pump.websocket(payload, connections),
            unit="messages/s",
        )
        for name, work, payload, connections in (
            ("text", "1 KB of text", "café ✓ " * 100, 64),
            ("large", "1 MB", bytes(MB), 4),
        )
    },
}


def _check(server: Server, case: Case) -> None:
    status, body = server.fetch(case.request)
    if (status, body) != (200, case.answer):
        raise server.fault(f"answer rightly ({status} {body[:80]!r})")


def measure(case: Case, effort: Effort) -> Iterator[Row]:
    names = dict.fromkeys(name for ours, peers in case.peers.items() for name in (ours, *peers))
    wanted = {
        name: launch(name, "handlers" if "handler" in name else "varied", **case.options) for name in names
    }
    load = case.load or repeating(case.request, connections=case.connections)
    with serving(wanted) as servers:
        for server in servers.values():
            _check(server, case)
        figures = race(servers, Effort(effort.seconds * case.stretch, effort.rounds), load)
    runs_http_app = not {"websocket", "static"} & case.options.keys()
    apps = {
        app: direct.cost(app, case.request) for app in {each.app for each in wanted.values()} if runs_http_app
    }
    own = {name: max(figures[name]["user"] - apps.get(wanted[name].app, 0), _LEAST_CPU) for name in names}
    for ours, peers in case.peers.items():
        own_cpu = {"prefork": own[ours]} | {peer: own[peer] for peer in peers}
        yield rate_row(f"{case.work}: {ours}", figures, ours, peers, unit=case.unit, times=1, own_cpu=own_cpu)


def static(size: int, effort: Effort) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "file.bin").write_bytes(content := os.urandom(size))
        work, data = f"Static file of {size // 1024:,} KB", request("/static/file.bin", BROWSER)
        peers = {"WSGI": ("granian WSGI",), "ASGI": ("granian ASGI",)}
        yield from measure(Case(work, data, content, 16, {"static": Path(directory)}, peers), effort)


def summary(rows: list[Row]) -> Iterator[Row]:
    if not (timed := [row for row in rows if row.own_cpu]):
        return
    behind = sum((row.ratio or 0) < 1 for row in timed)
    yield Row("Serving rows on which a peer is ahead", f"of {len(timed)}", behind, lower=True, limit=0)
    ours = statistics.geometric_mean(row.own_cpu["prefork"] for row in timed)
    best = statistics.geometric_mean(min(row.own_cpu[peer] for peer in row.peers) for row in timed)
    yield Row("Own CPU, geometric mean of those rows", "µs", ours, {"each row's best": best}, True, times=2)
