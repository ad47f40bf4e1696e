"""What the master costs: its CPU for a request that passes through it, and the time that it takes to start."""

from collections.abc import Iterator
from time import perf_counter

from bench.lineup import from_wrk, launch, lineup, rows
from bench.processes import ALL_CPUS, cpu_clock
from bench.results import Row
from bench.rounds import OURS, Effort, Figures, alternate
from bench.servers import Launch, Server, serving
from bench.visitors import Visitors


def passing_through(effort: Effort) -> Iterator[Row]:
    """After a request of 1 ms, a worker gives the connection back, so the next one goes by the master."""
    load = from_wrk(Visitors("/quick"), cpus=ALL_CPUS)

    def turn(server: Server) -> Figures:
        before = cpu_clock(server.process.pid)
        run = load(server, effort.seconds)
        return {"µs": (cpu_clock(server.process.pid) - before) / run.served * 1e6, "errors": run.errors}

    with serving({OURS: launch(OURS, "paced", "wsgi", workers=2, cpus=ALL_CPUS)}) as servers:
        figures = alternate(servers, effort.rounds, turn)
    yield from rows("The master's CPU for a request that passes through it", "µs", figures, "µs", limit=12)


def start(effort: Effort) -> Iterator[Row]:
    def turn(wanted: Launch) -> Figures:
        with Server(wanted) as server:
            server.wait_answering()
            return {"ms": (perf_counter() - server.started) * 1000}

    for interface, peers in (("wsgi", ["granian", "gunicorn"]), ("asgi", ["granian", "h2corn", "uvicorn"])):
        wanted = effort.pick(lineup("bare", interface, peers, workers=2, cpus=ALL_CPUS))
        work = f"From start to the first answer, 2 {interface.upper()} workers"
        yield from rows(work, "ms", alternate(wanted, effort.rounds, turn), "ms", limit=120)
