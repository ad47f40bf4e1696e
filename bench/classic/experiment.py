"""Many connections against the counting handler, with one worker and then with more."""

import asyncio
import csv
import random
import signal
import statistics
import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import psutil
import uvloop
from rich.progress import BarColumn, Progress, TextColumn

from bench.client import Traffic
from bench.lineup import launch
from bench.processes import ALL_CPUS, BenchError
from bench.rounds import Figures, percentile
from bench.servers import Server, script
from bench.tables import by_contestant, console, show
from bench.visitors import Visitors

PEERS = ("gunicorn", "uvicorn", "granian")


@dataclass(frozen=True)
class Plan:
    connections: int
    seconds: int
    workers: int
    reloads: int
    kills: int
    peers: bool
    locust: bool


def run(plan: Plan) -> None:
    summary: dict[str, Figures] = {}
    for workers in dict.fromkeys((1, plan.workers)):
        for name in ("prefork", *(PEERS if plan.peers else ())):
            interface = {"prefork": "handler", "uvicorn": "asgi"}.get(name, "wsgi")
            wanted = launch(name, "counting", interface, workers=workers, cpus=ALL_CPUS)
            title = f"{wanted.server}, {workers} worker{'s' * (workers > 1)}"
            with Server(wanted) as server:
                server.wait_ready()
                traffic, began = Traffic(server.endpoint), perf_counter()
                if plan.locust:
                    summary[title] = _with_locust(server, plan, title)
                else:
                    uvloop.run(_drive(server, traffic, plan, title))
                    summary[title] = _describe(traffic, began, plan, title)
    _compare(summary, plan)


async def _drive(server: Server, traffic: Traffic, plan: Plan, title: str) -> None:
    began = perf_counter()
    events = ["reload"] * plan.reloads + ["kill"] * plan.kills
    random.shuffle(events)
    schedule = [(plan.seconds * index / (len(events) + 1), event) for index, event in enumerate(events, 1)]
    columns = TextColumn(title), BarColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True) as progress:
        bar = progress.add_task("", total=plan.seconds)
        async with traffic.flowing(traffic.closed_loop(Visitors(), plan.connections)):
            while (elapsed := perf_counter() - began) < plan.seconds:
                if schedule and elapsed >= schedule[0][0]:
                    console.print(
                        f"{title}, at {elapsed:.1f} s: {_disturb(server, traffic, schedule.pop(0)[1])}"
                    )
                progress.update(bar, completed=elapsed, description=f"{len(traffic.replies):,} requests")
                await asyncio.sleep(0.1)


def _disturb(server: Server, traffic: Traffic, event: str) -> str:
    if event == "reload":
        server.process.send_signal(signal.SIGHUP)
        return "reload"
    members = {member.pid: member for member in server.members()}
    for reply in reversed(traffic.replies):
        if reply.ok and reply.pid in members:
            with suppress(psutil.NoSuchProcess):
                members[reply.pid].kill()
                return f"kill -9 {reply.pid}"
    return "no worker left to kill"


def _describe(traffic: Traffic, began: float, plan: Plan, title: str) -> Figures:
    served = [reply for reply in traffic.replies if reply.ok]
    latencies = [(reply.ended - reply.began) * 1000 for reply in served] or [0]
    by_second = Counter(int(reply.ended - began) for reply in served)
    rates = [by_second[second] for second in range(plan.seconds)]
    show(title, *by_contestant({"Latency, ms": _spread(latencies), "Requests/s": _spread(rates)}))
    shares = Counter(reply.pid for reply in served).most_common()
    console.print("Shares by pid: " + ", ".join(f"{pid} {count / len(served):.0%}" for pid, count in shares))
    console.print(f"{len(served):,} served, {traffic.failed:,} errors, {traffic.reconnects:,} reconnects\n")
    return _figures(
        statistics.fmean(rates), percentile(latencies, 50), percentile(latencies, 99), traffic.failed
    )


def _spread(values: Sequence[float]) -> Figures:
    percentiles = {f"{each}%": percentile(values, each) for each in (2.5, 50, 97.5, 99)}
    return percentiles | {
        "Mean": statistics.fmean(values),
        "Stdev": statistics.pstdev(values),
        "Max": max(values),
    }


def _figures(rate: float, p50: float, p99: float, errors: float) -> Figures:
    return {"Requests/s": rate, "p50, ms": p50, "p99, ms": p99, "Errors": errors}


def _with_locust(server: Server, plan: Plan, title: str) -> Figures:
    with tempfile.TemporaryDirectory() as directory, console.status(title):
        command = [
            *(script("locust"), "--locustfile", str(Path(__file__).with_name("locustfile.py")), "--headless"),
            *("--host", server.url, "--run-time", str(plan.seconds), "--csv", f"{directory}/run"),
            *("--users", str(plan.connections), "--spawn-rate", str(plan.connections)),
            *("--only-summary", "--exit-code-on-error", "0"),
        ]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise BenchError(f"locust failed:\n{done.stderr}")
        *_, total = csv.DictReader(Path(directory, "run_stats.csv").read_text().splitlines())
    return _figures(*(float(total[key]) for key in ("Requests/s", "50%", "99%", "Failure Count")))


def _compare(summary: Mapping[str, Figures], plan: Plan) -> None:
    first = next(iter(summary.values()))["Requests/s"] or 1
    table = {name: own | {"Against the first": own["Requests/s"] / first} for name, own in summary.items()}
    show(f"{plan.connections} connections for {plan.seconds} s", *by_contestant(table))
