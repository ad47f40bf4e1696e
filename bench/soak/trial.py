"""One soak from start to stop, with a census of the server's resources before and after."""

import asyncio
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from time import perf_counter

import psutil
import uvloop

from bench.processes import ALL_CPUS, ROOT, BenchError, free_port
from bench.servers import HOST, Endpoint, Launch, Server
from bench.soak import drills, shortages
from bench.soak.chaos import WORKERS, Chaos, Releases
from bench.soak.clients import Clients
from bench.soak.log import Log
from bench.soak.record import Record
from bench.tables import console
from prefork.jobs import Queue

DISRUPTIONS = (
    "good-reload",
    "bad-reload",
    "scale",
    "kill-worker",
    "kill-template",
    "suspend",
    "stalled-clients",
)
SHORTAGES = ("flood", "burst", "held-gil", "stalled-log", "spill-hogs", "few-descriptors", "busy-reload")
ACTS = (*DISRUPTIONS, *SHORTAGES, *drills.DRILLS)
_SETTLING = 35
_MEMORY_SLACK = 1.1
_OPENED_LAZILY = 2


@dataclass(frozen=True)
class Plan:
    interface: str
    seconds: float
    seed: int
    rate: float = 1000
    pause: float = 2
    threads: int = 1
    jobs: bool = True
    tls: bool = False
    acts: tuple[str, ...] = ACTS
    logs: Path | None = None
    """A directory in which to keep the server's log."""

    @property
    def name(self) -> str:
        return self.interface + "-tls" * self.tls


@dataclass(frozen=True)
class Census:
    processes: int
    descriptors: int
    megabytes: int

    @classmethod
    def of(cls, server: Server) -> "Census":
        resident = sum(server.each(lambda member: member.memory_info().rss))
        return cls(len(server.members()), sum(server.each(psutil.Process.num_fds)), resident // 2**20)

    def within(self, start: "Census") -> bool:
        leaks = (
            self.descriptors > start.descriptors + _OPENED_LAZILY
            or self.megabytes > start.megabytes * _MEMORY_SLACK
        )
        return self.processes == start.processes and not leaks


def _open_files(server: Server) -> Counter[str]:
    """Who holds what, with the numbers left out, to show where a leak is."""

    def held(member: psutil.Process) -> list[str]:
        role = " ".join(member.cmdline()[:3])
        links = [os.readlink(path) for path in Path(f"/proc/{member.pid}/fd").iterdir()]
        return [re.sub(r"\d+", "", f"{role}: {Path(link).name}") for link in links]

    return Counter(chain.from_iterable(server.each(held)))


def _launch(plan: Plan, releases: Releases, admin: Endpoint) -> Launch:
    flags = ["--chdir", str(releases.current), "--admin", f"{HOST}:{admin.port}", "--boot-timeout", "10s"]
    flags += ["--max-requests", str(round(max(plan.rate * plan.pause, 100)))]
    flags += ["--timeout", str(shortages.TIMEOUT), "--max-spill", str(shortages.SPILL)]
    flags += ["--max-surge", str(shortages.SURGE)] if "busy-reload" in plan.acts else []
    flags += ["--jobs", "release:queue", "--job-workers", "2"] if plan.jobs else []
    return Launch(
        "prefork",
        f"release:{plan.interface}",
        plan.interface,
        WORKERS,
        plan.threads if plan.interface == "wsgi" else 1,
        ALL_CPUS,
        tls=plan.tls,
        http2=plan.tls,
        default_limits=True,
        flags=tuple(flags),
        under=("prlimit", f"--nofile={shortages.DESCRIPTORS}"),
    )


def run(plan: Plan) -> Record:
    record = Record(perf_counter(), behind_front=plan.tls)
    if set(plan.acts) - drills.DRILLS.keys():
        _run_main_server(plan, record)
    for name in filter(drills.DRILLS.get, plan.acts):
        drills.run(name, plan.interface, plan.tls, record)
    return record


def _run_main_server(plan: Plan, record: Record) -> None:
    with tempfile.TemporaryDirectory(prefix="soak-") as name:
        directory = Path(name)
        (directory / "ledger").touch()
        releases, admin = Releases(directory), Endpoint(free_port())
        env = {"SOAK_DIRECTORY": name, "PYTHONPATH": str(ROOT)}
        with (
            closing(Log((plan.logs or directory) / f"{plan.name}.log")) as log,
            closing(Queue(f"sqlite:///{directory}/jobs.db")) as queue,
            Server(_launch(plan, releases, admin), env, log.inlet) as server,
        ):
            try:
                server.wait_ready()
            except BenchError as error:
                raise BenchError(f"{error}{log.path.read_text()}") from None
            clients = Clients(server, record, plan.rate, plan.jobs)
            uvloop.run(_soak(plan, Chaos(clients, releases, log, admin), queue))
            jobs = queue.get_many(record.jobs.values())
        log.audit(record)
        results = {
            number: jobs[each].result or jobs[each].state
            for number, each in record.jobs.items()
            if each in jobs
        }
        record.counts["jobs"] = len(record.jobs)
        record.audit((directory / "ledger").read_text().splitlines(), results)


async def _soak(plan: Plan, chaos: Chaos, queue: Queue) -> None:
    server, record, clients = chaos.server, chaos.record, chaos.clients
    await clients.run(-plan.seed, asyncio.sleep(0.5))
    await _come_to_rest(chaos, queue)
    server.settle(0.3)
    start, files = Census.of(server), _open_files(server)

    progress = asyncio.create_task(_show_progress(plan.name, server, record))
    await clients.run(plan.seed, _play(plan, chaos))
    progress.cancel()

    if stuck := (await chaos.metric("restarts_total", "cause", 'pool="http"'))["timeout"]:
        record.fault(perf_counter(), f"{stuck} workers had been killed as stuck, and none was")
    await _come_to_rest(chaos, queue)
    if not await _eventually(lambda: Census.of(server).within(start)):
        extra = dict(_open_files(server) - files)
        record.fault(perf_counter(), f"resources did not return. More descriptors than at first: {extra}")
    console.print(f"{plan.name} before: {start}. After: {Census.of(server)}.")
    await chaos.command("stop")
    if not await _eventually(lambda: server.process.poll() == 0 and not server.members()):
        record.fault(perf_counter(), f"`stop` left status {server.process.poll()} and {server.members()}")


async def _play(plan: Plan, chaos: Chaos) -> None:
    decks = {"orders": chaos.orders(), "blows": chaos.blows() + shortages.Shortages(chaos).acts()}
    until, hands = perf_counter() + plan.seconds, []
    for player, deck in decks.items():
        wanted = [(name, act) for name, act in deck if name in plan.acts]
        hands.append(chaos.deal(wanted, f"{plan.seed} {player}", until, plan.pause))
    await asyncio.gather(*hands)


async def _come_to_rest(chaos: Chaos, queue: Queue) -> None:
    """Censuses can be compared when no job is left and the workers have not opened the store yet."""
    await _eventually(lambda: not any(queue.counts()[state] for state in ("queued", "delayed", "active")))
    chaos.releases.deploy("good")
    await chaos.scale(WORKERS)
    await chaos.command("reload")


async def _eventually(condition: Callable[[], bool]) -> bool:
    deadline = perf_counter() + _SETTLING
    while not (met := condition()) and perf_counter() < deadline:
        await asyncio.sleep(0.05)
    return met


async def _show_progress(name: str, server: Server, record: Record) -> None:
    shown = 0
    while True:
        await asyncio.sleep(30)
        for fault in record.faults[shown : shown + 5]:
            console.print(f"{name}: {fault}", style="red")
        shown = len(record.faults)
        facts = (
            f"{record.counts['requests']:,} requests, {len(record.failed)} failed, {len(record.kills)} kills"
        )
        console.print(f"{name} at {perf_counter() - record.began:.0f} s: {facts}, {Census.of(server)}")
