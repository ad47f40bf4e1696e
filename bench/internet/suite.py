"""The rows on TLS and HTTP/2, by name. Each measurement is taken once for each protocol."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bench import streams, wrk
from bench.lineup import Load, from_wrk, launch, lineup, rate_rows, start_and_race
from bench.promises import disruption, resources
from bench.promises.disruption import label
from bench.results import Row, Suite
from bench.rounds import OURS, Effort
from bench.servers import Server
from bench.visitors import Visitors

METHOD = """
For the rates, all of a server's processes share one CPU, nginx included, and it has one worker. TLS is version
1.3, on kept-alive connections. The bare app gets 64 requests at a time, and the 2 ms app 8; over HTTP/2 these
are four streams on each connection. Added CPU is the difference from the same server in the clear, in
alternating turns. The other rows are taken as for the promises, and over HTTP/2 all their clients but the
idle ones share a single connection.
"""

_PROTOCOLS: dict[str, dict[str, Any]] = {"tls": {"tls": True}, "http2": {"tls": True, "http2": True}}
_PEERS = {"wsgi": ("granian", "nginx + gunicorn"), "asgi": ("granian", "h2corn")}
_ONE_PEER = {"wsgi": ("granian",), "asgi": ("h2corn",)}
_IN_THE_CLEAR = f"{OURS} in the clear"
_STREAMS = 4
_OUTLASTING_HANDSHAKES = (
    5  # Each turn opens its connections anew, at the price of a hundred requests for each.
)


def _load(visitors: Visitors, at_once: int) -> Load:
    """In whichever protocol the server was launched for."""
    http1 = from_wrk(visitors, connections=at_once)
    http2 = streams.load(visitors, at_once // _STREAMS, _STREAMS)

    def run(server: Server, seconds: float) -> wrk.Run:
        return (http2 if server.launch.http2 else http1)(server, seconds)

    return run


def _bare(effort: Effort, **options: Any) -> Iterator[Row]:
    for interface, peers in _PEERS.items():
        wanted = lineup("bare", interface, peers, **options) | {
            _IN_THE_CLEAR: launch(OURS, "bare", interface)
        }
        longer = replace(effort, seconds=effort.seconds * _OUTLASTING_HANDSHAKES)
        figures = start_and_race(wanted, longer, _load(Visitors(), 64))
        yield from rate_rows(f"Bare {label(interface, **options)}", figures)
        if {OURS, _IN_THE_CLEAR} <= figures.keys():
            added = figures[OURS]["cpu"] - figures[_IN_THE_CLEAR]["cpu"]
            work = f"CPU added to a request, {label(interface, **options)}"
            yield Row(work, "µs", added, lower=True, limit=110 if options.get("http2") else 35)


def _steady(effort: Effort, **options: Any) -> Iterator[Row]:
    for interface, peers in _PEERS.items():
        figures = start_and_race(
            lineup("paced", interface, peers, **options), effort, _load(Visitors("/steady"), 8)
        )
        yield from rate_rows(f"A 2 ms app, {label(interface, **options)}", figures, times=0.95)


_MEASUREMENTS: dict[str, Callable[..., Iterable[Row]]] = {
    "bare": _bare,
    "2ms": _steady,
    "mixed": partial(disruption.mixed, _ONE_PEER),
    "reload": disruption.reload,
    "kill": partial(disruption.kill, {"asgi": ()}),
    "idle": partial(resources.idle, {"asgi": _PEERS["asgi"]}, 500, 40),
}

SUITE = Suite(
    "TLS and HTTP/2",
    METHOD,
    {
        f"{protocol}-{name}": partial(measure, **options)
        for protocol, options in _PROTOCOLS.items()
        for name, measure in _MEASUREMENTS.items()
    },
    Effort(seconds=0.6, rounds=3),
)
