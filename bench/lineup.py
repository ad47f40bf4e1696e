"""The contestants by name, and the race that most rows come from.

A module in bench/apps/ offers the same app under the names `wsgi`, `asgi`, `handler` and so on.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bench import wrk
from bench.results import Row
from bench.rounds import Effort, Figures, alternate
from bench.servers import Launch, Server, serving

THREADS = 4
WARM_UP = 0.1

# name: server, interface, threads
ENTRANTS = {
    "handler": ("prefork", "handler", 1),
    "async handler": ("prefork", "async_handler", 1),
    "WSGI": ("prefork", "wsgi", 1),
    f"WSGI, {THREADS} threads": ("prefork", "wsgi", THREADS),
    "ASGI": ("prefork", "asgi", 1),
    "gunicorn": ("gunicorn", "wsgi", 1),
    "gunicorn gthread": ("gunicorn gthread", "wsgi", THREADS),
    "gunicorn ASGI": ("gunicorn asgi", "asgi", 1),
    "uvicorn": ("uvicorn", "asgi", 1),
    "uvicorn WSGI": ("uvicorn", "wsgi", 1),
    "granian WSGI": ("granian", "wsgi", 1),
    f"granian, {THREADS} threads": ("granian", "wsgi", THREADS),
    "granian ASGI": ("granian", "asgi", 1),
    "granian RSGI": ("granian", "rsgi", 1),
    "bjoern": ("bjoern", "wsgi", 1),
}

Load = Callable[[Server, float], wrk.Run]
"""Keeps a server busy for so many seconds."""


def launch(name: str, module: str, **options: Any) -> Launch:
    server, interface, threads = ENTRANTS[name]
    return Launch(server, f"bench.apps.{module}:{interface}", interface, threads=threads, **options)


def launches(names: Iterable[str], module: str, **options: Any) -> dict[str, Launch]:
    return {name: launch(name, module, **options) for name in names}


def repeating(request: bytes, **options: Any) -> Load:
    return lambda server, seconds: wrk.run(server, server.url, request, seconds=seconds, **options)


def race(servers: Mapping[str, Server], effort: Effort, load: Load) -> dict[str, Figures]:
    """Each server's median rate, and its microseconds of CPU for a request in all and in user mode."""
    runs: dict[Server, list[wrk.Run]] = {server: [] for server in servers.values()}

    def turn(server: Server) -> Figures:
        run = load(server, effort.seconds)
        runs[server].append(run)
        cpu = run.cpu.total / max(run.served, 1) * 1e6
        return {"rate": run.rate, "errors": run.errors, "cpu": cpu, "client": run.client_cpu / run.seconds}

    for server in servers.values():
        load(server, WARM_UP)
    figures = alternate(servers, effort.rounds, turn)
    for name, server in servers.items():
        # The kernel tells user time from its own only at each tick, so all the turns' ticks are pooled.
        ticks = sum(run.cpu.sampled_total for run in runs[server])
        user_ticks = sum(run.cpu.sampled_user for run in runs[server])
        figures[name]["user"] = figures[name]["cpu"] * user_ticks / ticks if ticks else 0
    return figures


def start_and_race(wanted: Mapping[str, Launch], effort: Effort, load: Load) -> dict[str, Figures]:
    with serving(wanted) as servers:
        return race(servers, effort, load)


def column(figures: Mapping[str, Figures], heading: str, names: Iterable[str]) -> dict[str, float]:
    """One figure for each of `names` that took part."""
    return {name: figures[name][heading] for name in names if name in figures}


def rate_row(
    work: str,
    figures: Mapping[str, Figures],
    ours: str,
    peers: Iterable[str],
    beside: Iterable[str] = (),
    unit: str = "requests/s",
    **more: Any,
) -> Row:
    own = figures[ours]
    saturated = own["client"] > 0.97 and own["cpu"] * own["rate"] < 0.9e6
    return Row(
        work,
        unit,
        own["rate"],
        column(figures, "rate", peers),
        beside=column(figures, "rate", beside),
        errors=int(own["errors"]),
        note="The client was the limit" if saturated else "",
        **more,
    )
