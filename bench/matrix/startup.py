"""How long each command keeps its user waiting."""

import http.client
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from time import perf_counter

from bench.lineup import column, launch, launches
from bench.processes import ALL_CPUS, BenchError, Tree, free_port
from bench.results import Row
from bench.rounds import Effort, Figures, alternate
from bench.servers import HOST, Launch, Server, script
from prefork.jobs import Queue

_PEERS = ["gunicorn", "uvicorn", "granian WSGI"]


def _run(command: Sequence[str]) -> float:
    began = perf_counter()
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise BenchError(f"`{' '.join(command)}` failed:\n{done.stderr}")
    return perf_counter() - began


def _medians(timings: Mapping[str, Callable[[], float]], effort: Effort) -> dict[str, float]:
    return column(alternate(timings, effort.rounds, lambda timing: {"ms": timing() * 1000}), "ms", timings)


def _serve(wanted: Launch) -> Figures:
    with Server(wanted) as server:
        server.wait_answering()
        start = perf_counter() - server.started
        server.settle(0.1)
        began = perf_counter()
        server.process.send_signal(signal.SIGTERM)
        server.process.wait()
        return {"start": start * 1000, "stop": (perf_counter() - began) * 1000}


def serve(effort: Effort) -> Iterator[Row]:
    figures = alternate(
        launches(["WSGI", "ASGI", *_PEERS], "hello", workers=2, cpus=ALL_CPUS), effort.rounds, _serve
    )
    for heading, work in (("start", "`serve` to its first answer"), ("stop", "TERM to exit")):
        for ours, peers in (("WSGI", ["gunicorn", "granian WSGI"]), ("ASGI", ["uvicorn"])):
            theirs = column(figures, heading, peers)
            yield Row(f"{work}, 2 workers: {ours}", "ms", figures[ours][heading], theirs, lower=True)


def _proxy(backend: Server) -> float:
    port = free_port()

    def answers() -> bool:
        with suppress(OSError), closing(http.client.HTTPConnection(HOST, port)) as connection:
            connection.request("GET", "/")
            return connection.getresponse().status == 200
        return False

    words = ["proxy", "--bind", f"{HOST}:{port}", "--route", f"/={HOST}:{backend.port}"]
    with Tree([script("prefork"), *words, "--control", f"{backend.place.directory}/{port}"]) as tree:
        tree.wait_until(answers, "answer")
        return perf_counter() - tree.started


def _work() -> float:
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Queue(f"sqlite:///{directory}/jobs.db")) as queue,
    ):
        job = queue.enqueue("echo", 1)
        command = [
            script("prefork"),
            "work",
            "bench.jobs.apps.on_prefork:queue",
            "--control",
            f"{directory}/control",
        ]
        with Tree(command, env={"BENCH_STORE": f"sqlite:///{directory}/jobs.db"}) as tree:
            tree.wait_until(lambda: job.refresh().done, "run the job")
            return perf_counter() - tree.started


def commands(effort: Effort) -> Iterator[Row]:
    lines = {name: [script(name), "--help"] for name in ("prefork", "gunicorn", "uvicorn", "granian")}
    lines["bare Python"] = [sys.executable, "-c", ""]
    times = _medians({name: partial(_run, line) for name, line in lines.items()}, effort)
    bare = {"bare Python": times.pop("bare Python")}
    yield Row("`--help`", "ms", times.pop("prefork"), times, lower=True, beside=bare)

    with Server(launch("WSGI", "hello", workers=2, cpus=ALL_CPUS)) as server:
        server.wait_ready()
        store = f"sqlite:///{server.place.directory}/jobs.db"
        with closing(Queue(store)) as queue:
            queue.enqueue("echo", 1)
        timings: dict[str, Callable[[], float]] = {
            "`status`": partial(_run, server.order("status")),
            "`scale`": partial(_run, server.order("scale", "2")),
            "`reload` of 2 workers": partial(_run, server.order("reload")),
            "`jobs stats`": partial(_run, [script("prefork"), "jobs", "stats", "--url", store]),
            "`work` to its first finished job": _work,
            "`services`": partial(
                _run, [script("prefork"), "services", "--registry", str(server.place.directory)]
            ),
            "`proxy` to its first answer": partial(_proxy, server),
        }
        for work, timing in timings.items():
            yield Row(work, "ms", _medians({work: timing}, effort)[work], lower=True)
        yield Row("`stop`", "ms", _run(server.order("stop")) * 1000, lower=True)
