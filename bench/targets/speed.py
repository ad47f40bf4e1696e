"""Requests a second."""

import statistics
import threading
import urllib.request
from collections.abc import Iterator

from bench import direct, pump
from bench.lineup import column, launch, launches, race, rate_row, repeating, start_and_race
from bench.processes import ALL_CPUS, free_port
from bench.results import Row
from bench.rounds import Effort
from bench.servers import HOST, Server, request, serving
from bench.wrk import Run

HELLO = repeating(request())


def counting(effort: Effort) -> Iterator[Row]:
    wanted = launches(["handler", "gunicorn"], "counting", workers=2, cpus=ALL_CPUS)
    wanted["1 worker"] = launch("handler", "counting", cpus=ALL_CPUS)
    longer = Effort(effort.seconds * 2, effort.rounds)
    figures = start_and_race(wanted, longer, repeating(request(), connections=200, cpus=ALL_CPUS))
    yield rate_row("Counting handler, 2 workers against 1", figures, "handler", ["1 worker"], times=1.8)
    yield rate_row("Counting handler, 2 workers", figures, "handler", ["gunicorn"], times=1)


def hello_asgi(effort: Effort) -> Iterator[Row]:
    ours, peers, beside = ["ASGI", "async handler"], ["uvicorn", "granian ASGI"], ["granian RSGI"]
    figures = start_and_race(launches(ours + peers + beside, "hello"), effort, HELLO)
    yield rate_row("Hello world, ASGI", figures, "ASGI", peers, times=2)
    yield rate_row("Hello world, async handler", figures, "async handler", peers, beside, times=2)


def hello_wsgi(effort: Effort) -> Iterator[Row]:
    ours, others = ["WSGI", "handler"], ["gunicorn", "bjoern"]
    figures = start_and_race(launches([*ours, "granian WSGI", *others], "hello"), effort, HELLO)
    for name in ours:
        yield rate_row(f"Hello world, {name}", figures, name, ["granian WSGI"], others, times=1.3)
        yield rate_row(f"Hello world, {name}, against gunicorn", figures, name, ["gunicorn"], times=15)
    if "bjoern" in figures:
        yield rate_row(
            "Hello world, WSGI, against bjoern (C, no supervisor)", figures, "WSGI", ["bjoern"], times=1
        )


def framework(title: str, ours: str, peers: list[str], effort: Effort) -> Iterator[Row]:
    wanted, data = launches([ours, *peers], f"on_{title.lower()}"), request("/items/7")
    alone: list[float] = []

    def load(server: Server, seconds: float) -> Run:
        if server.launch is wanted[ours]:  # the app by itself takes a turn in each round too
            alone.append(direct.cost(server.launch.app, data))
        return repeating(data)(server, seconds)

    figures = start_and_race(wanted, effort, load)
    yield rate_row(f"{title} JSON endpoint", figures, ours, peers, times=1)
    app = statistics.median(alone)
    own = {name: cpu - app for name, cpu in column(figures, "cpu", wanted).items()}
    note = f"The app alone takes {app:.0f}"
    yield Row(f"{title}, the server's own cost", "µs a request", own.pop(ours), own, True, times=2, note=note)


def websocket(effort: Effort) -> Iterator[Row]:
    with serving(launches(["ASGI", "uvicorn", "granian ASGI"], "varied", websocket=True)) as servers:
        for label, size in (("32 B", 32), ("64 KB", 2**16)):
            figures = race(servers, effort, pump.websocket(bytes(size)))
            work = f"WebSocket echo, {label}"
            yield rate_row(work, figures, "ASGI", ["uvicorn"], ["granian ASGI"], "messages/s", times=1.2)


def metrics(effort: Effort) -> Iterator[Row]:
    """3% is within the noise of a few long turns, so this takes many short ones."""
    for name in ("WSGI", "ASGI"):
        admin = f"{HOST}:{free_port()}"

        def scraped(server: Server, seconds: float, url: str = f"http://{admin}/metrics") -> Run:
            scrape = threading.Timer(seconds / 2, lambda: urllib.request.urlopen(url).close())
            if "--admin" in server.launch.flags:
                scrape.start()
            return HELLO(server, seconds)

        wanted = {
            "on": launch(name, "hello", flags=("--admin", admin, "--timeout", "30s")),
            "both off": launch(name, "hello", flags=("--timeout", "0")),
        }
        figures = start_and_race(wanted, Effort(effort.seconds / 2, effort.rounds * 3), scraped)
        yield rate_row(
            f"Hello world with metrics and deadlines on, {name}", figures, "on", ["both off"], times=0.97
        )
