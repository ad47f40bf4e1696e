"""Who takes part, and the race that most rows come from.

A module in bench/apps/ offers the same app under the names `wsgi` and `asgi`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from bench import wrk
from bench.results import Row
from bench.rounds import OURS, Effort, Figures, alternate
from bench.servers import Launch, Server, serving
from bench.tables import by_contestant, show
from bench.visitors import Visitors

INTERFACES = ("wsgi", "asgi")
PEERS = {"wsgi": ("granian", "gunicorn"), "asgi": ("granian", "h2corn", "uvicorn", "uvicorn zttp")}
PER_CPU_SECOND = "requests for each CPU second"
_WARM_UP = 0.1
_GTHREADS = 4

Load = Callable[[Server, float], wrk.Run]
"""Keeps a server busy for so many seconds."""


def launch(server: str, module: str, interface: str, **options: Any) -> Launch:
    wanted = Launch(server, f"bench.apps.{module}:{interface}", interface, **options)
    return replace(wanted, threads=_GTHREADS) if server == "gunicorn gthread" else wanted


def lineup(
    module: str, interface: str, peers: Iterable[str] | None = None, **options: Any
) -> dict[str, Launch]:
    """prefork and its peers, by name, all with the same app and options."""
    names = (OURS, *(PEERS[interface] if peers is None else peers))
    return {name: launch(name, module, interface, **options) for name in names}


def from_wrk(visitors: Visitors, **options: Any) -> Load:
    return lambda server, seconds: wrk.run(server, server.url, visitors, seconds=seconds, **options)


def figures_of(run: wrk.Run) -> Figures:
    """The rate; microseconds of CPU for a request, in all and in user mode; and how busy each side was."""
    served = max(run.served, 1)
    return {
        "rate": run.rate,
        "cpu": run.cpu.total / served * 1e6,
        "user": run.cpu.user / served * 1e6,
        "server busy": run.cpu.total / run.seconds,
        "client busy": run.client_cpu / run.seconds,
        "errors": run.errors,
    }


def per_cpu_second(figures: Mapping[str, Figures]) -> dict[str, Figures]:
    """For work on which the client is the limit: the rate that each server would reach with its CPU full."""
    return {name: own | {"rate": 1e6 / own["cpu"], "client busy": 0} for name, own in figures.items()}


def race(servers: Mapping[str, Server], effort: Effort, load: Load) -> dict[str, Figures]:
    """The medians of each server's figures. When only some take part, all the figures are shown."""
    warm = alternate(servers, 1, lambda server: figures_of(load(server, _WARM_UP)))
    running = {name: servers[name] for name in warm}
    figures = alternate(running, effort.rounds, lambda server: figures_of(load(server, effort.seconds)))
    if effort.only:
        show("", *by_contestant(figures))
    return figures


def start_and_race(wanted: Mapping[str, Launch], effort: Effort, load: Load) -> dict[str, Figures]:
    with serving(effort.pick(wanted)) as servers:
        return race(servers, effort, load)


def peers_in(figures: Mapping[str, Figures], heading: str) -> dict[str, float]:
    """One figure for each peer that took part."""
    return {name: own[heading] for name, own in figures.items() if not name.startswith(OURS)}


def rows(work: str, unit: str, figures: Mapping[str, Figures], heading: str, **target: Any) -> Iterator[Row]:
    """The row for a figure of which less is better, if prefork took part."""
    if own := figures.get(OURS):
        errors = int(own.get("errors", 0))
        yield Row(work, unit, own[heading], peers_in(figures, heading), lower=True, errors=errors, **target)


def rate_rows(
    work: str, figures: Mapping[str, Figures], ours: str = OURS, unit: str = "requests/s", **target: Any
) -> Iterator[Row]:
    """The row for the rate of `ours` among its peers, if it took part."""
    if ours not in figures:
        return
    held_back = [name for name, own in figures.items() if own["client busy"] > 0.9 > own["server busy"]]
    failing = [name for name, errors in peers_in(figures, "errors").items() if errors]
    notes = [f"The client held back {', '.join(held_back)}"] if held_back else []
    notes += [f"Some requests failed under {', '.join(failing)}"] if failing else []
    own = figures[ours]
    yield Row(
        work,
        unit,
        own["rate"],
        peers_in(figures, "rate"),
        errors=int(own["errors"]),
        note=". ".join(notes),
        cpu=own["cpu"],
        peers_cpu=peers_in(figures, "cpu"),
        **target,
    )
