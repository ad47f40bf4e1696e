"""Requests a second from one worker on one core, and how that grows with a second."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from bench.lineup import PEERS, from_wrk, launch, lineup, race, rate_rows, start_and_race
from bench.processes import ALL_CPUS
from bench.results import Row
from bench.rounds import OURS, Effort, Figures
from bench.servers import Launch, Server, serving
from bench.visitors import Identical, Visitors

_HANDLER = f"{OURS} handler"
_EVERY_PEER = {"wsgi": (*PEERS["wsgi"], "gunicorn gthread"), "asgi": (*PEERS["asgi"], "gunicorn asgi")}
_CHECKED = 40


def _check(server: Server) -> None:
    """Every server must do the same work. gunicorn alone has no way to follow X-Forwarded-For."""
    for request in islice(Visitors(), _CHECKED):
        status, body = server.fetch(request)
        [visitor] = re.findall(rb"(?i)x-forwarded-for: (\S+)", request)
        if status != 200 or not (visitor in body or server.launch.server.startswith("gunicorn")):
            raise server.fault(f"answer {visitor.decode()} rightly ({status} {body[:80]!r})")


def _race(wanted: Mapping[str, Launch], effort: Effort) -> dict[str, Figures]:
    with serving(effort.pick(wanted), _check) as servers:
        return race(servers, effort, from_wrk(Visitors()))


def bare(interface: str, effort: Effort) -> Iterator[Row]:
    handler, title = (
        ("handler", "A handler") if interface == "wsgi" else ("async_handler", "An async handler")
    )
    wanted = lineup("bare", interface, _EVERY_PEER[interface])
    figures = _race({_HANDLER: launch(OURS, "handlers", handler), **wanted}, effort)
    yield from rate_rows(f"Bare {interface.upper()}", figures, times=1)
    yield from rate_rows(f"{title}, beside bare {interface.upper()}", figures, _HANDLER, times=1)


def framework(title: str, interface: str, effort: Effort) -> Iterator[Row]:
    figures = _race(lineup(f"on_{title.lower()}", interface, _EVERY_PEER[interface]), effort)
    yield from rate_rows(title, figures, times=1.2)


def identical(effort: Effort) -> Iterator[Row]:
    figures = start_and_race(lineup("bare", "asgi", ["granian", "h2corn"]), effort, from_wrk(Identical()))
    yield from rate_rows("Bare ASGI, one identical request over and over", figures)


def counting(effort: Effort) -> Iterator[Row]:
    wanted = lineup("counting", "wsgi", workers=2, cpus=ALL_CPUS)
    wanted[alone := f"{OURS}, 1 worker"] = launch(OURS, "counting", "wsgi", cpus=ALL_CPUS)
    figures = start_and_race(wanted, effort, from_wrk(Visitors(), connections=16, cpus=ALL_CPUS))
    beside = {"1 worker": figures[alone]["rate"]} if alone in figures else {}
    yield from rate_rows("A CPU-bound app on 2 workers", figures, beside=beside)
