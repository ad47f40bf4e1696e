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

from bench.processes import ALL_CPUS, ROOT
from bench.servers import Launch, Server
from bench.soak.chaos import Chaos, Releases
from bench.soak.clients import Clients
from bench.soak.record import Record
from bench.tables import console
from prefork.jobs import Queue

WORKERS = 2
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
    log: Path | None = None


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


def run(plan: Plan) -> Record:
    with tempfile.TemporaryDirectory(prefix="soak-") as name:
        directory = Path(name)
        (directory / "ledger").touch()
        releases, record = Releases(directory), Record(perf_counter())
        flags = ["--chdir", str(releases.current), "--boot-timeout", "10s"]
        flags += ["--max-requests", str(round(max(plan.rate * plan.pause, 100)))]
        flags += ["--jobs", "release:queue", "--job-workers", "2"] if plan.jobs else []
        app = f"release:{plan.interface}"
        launch = Launch("prefork", app, plan.interface, WORKERS, plan.threads, ALL_CPUS, flags=tuple(flags))
        with (
            closing(Queue(f"sqlite:///{directory}/jobs.db")) as queue,
            Server(launch, {"SOAK_DIRECTORY": name, "PYTHONPATH": str(ROOT)}) as server,
        ):
            try:
                server.wait_answering()
                uvloop.run(_soak(plan, Chaos(server, releases, record), queue))
            finally:
                if plan.log:
                    plan.log.write_text(server.log())
            _read_log(server.log(), record)
            jobs = queue.get_many(record.jobs.values())
        results = {
            number: jobs[each].result or jobs[each].state
            for number, each in record.jobs.items()
            if each in jobs
        }
        record.counts["jobs"] = len(record.jobs)
        record.audit((directory / "ledger").read_text().splitlines(), results)
    return record


async def _soak(plan: Plan, chaos: Chaos, queue: Queue) -> None:
    server, record = chaos.server, chaos.record
    clients = Clients(server.port, record, plan.rate, plan.jobs)
    await clients.run(-plan.seed, asyncio.sleep(0.5))
    await _come_to_rest(chaos, queue)
    server.settle(0.3)
    start, files = Census.of(server), _open_files(server)

    until = perf_counter() + plan.seconds
    progress = asyncio.create_task(_show_progress(server, record))
    await clients.run(plan.seed, chaos.run(plan.seed, until, plan.pause))
    progress.cancel()

    await _come_to_rest(chaos, queue)
    if not await _eventually(lambda: Census.of(server).within(start)):
        extra = dict(_open_files(server) - files)
        record.fault(perf_counter(), f"resources did not return. More descriptors than at first: {extra}")
    console.print(f"Before: {start}. After: {Census.of(server)}.")
    await chaos.command("stop")
    if not await _eventually(lambda: server.process.poll() == 0 and not server.members()):
        record.fault(perf_counter(), f"`stop` left status {server.process.poll()} and {server.members()}")


async def _come_to_rest(chaos: Chaos, queue: Queue) -> None:
    """Censuses can be compared when no job is left and the workers have not opened the store yet."""
    await _eventually(lambda: not any(queue.counts()[state] for state in ("queued", "delayed", "active")))
    chaos.releases.deploy("good")
    await chaos.command("scale", str(WORKERS))
    await chaos.command("reload")


async def _eventually(condition: Callable[[], bool]) -> bool:
    deadline = perf_counter() + _SETTLING
    while not (met := condition()) and perf_counter() < deadline:
        await asyncio.sleep(0.05)
    return met


async def _show_progress(server: Server, record: Record) -> None:
    shown = 0
    while True:
        await asyncio.sleep(30)
        for fault in record.faults[shown : shown + 5]:
            console.print(fault, style="red")
        shown = len(record.faults)
        facts = (
            f"{record.counts['requests']:,} requests, {len(record.failed)} failed, {len(record.kills)} kills"
        )
        console.print(f"{perf_counter() - record.began:.0f} s: {facts}, {Census.of(server)}")


def _read_log(log: str, record: Record) -> None:
    """A traceback that does not come from a bad release is the server's own."""
    for entry in re.split(r"\n(?=\d{4}-\d\d-\d\d )", log):
        record.counts["recycles"] += "recycl" in entry.lower()
        if "Traceback (most recent call last)" in entry and "bad release" not in entry:
            record.faults.append(f"The log has a traceback: {entry[-1500:]}")
