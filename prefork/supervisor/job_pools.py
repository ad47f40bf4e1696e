"""The master's part in jobs: it stands between the job workers and their keeper, and never opens the store.

It holds each worker's journal until a keeper has settled that worker's jobs. So a keeper can die or be
replaced at any moment, and the next one is told everything.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from prefork.config import Settings
from prefork.config.job_pools import JobPool, parse
from prefork.log import logger
from prefork.process.channel import Message
from prefork.process.cpus import usable_cpus
from prefork.process.descriptors import close_all
from prefork.process.system import ExitStatus
from prefork.process.task_board import TaskBoard
from prefork.supervisor.children import Child
from prefork.supervisor.lending import open_desk
from prefork.supervisor.records import Phase, Pool
from prefork.supervisor.reporting import status
from prefork.supervisor.reporting.history import History
from prefork.supervisor.reporting.view import View

_ENTRY = "prefork.worker.job"


def _job_pools(command: str, settings: Settings) -> dict[str, JobPool]:
    """The main one comes first."""
    size, threads = (
        (settings.workers, settings.threads)
        if command == "work"
        else (settings.job_workers, settings.job_threads)
    )
    pools = [JobPool("job", list(settings.tasks), size, threads), *map(parse, settings.job_pool)]
    return {pool.name: pool for pool in pools}


def plan(command: str, settings: Settings) -> list[Pool]:
    queue = settings.app if command == "work" else settings.jobs
    pools = []
    if queue:
        for name, _, size, _ in _job_pools(command, settings).values():
            pools.append(
                Pool(
                    name,
                    _ENTRY,
                    queue,
                    size or usable_cpus()[0],
                    f"{name} worker",
                    own_group=True,
                    patient=True,
                )
            )
        pools.append(Pool("keeper", "prefork.worker.job_keeper", None, 1, "keeper", auxiliary=True))
    if settings.admin:
        pools.append(Pool("dashboard", "prefork.worker.dashboard", queue, 1, "dashboard", auxiliary=True))
    return pools


def attach(view: View) -> None:
    supervisor = view.supervisor
    if "job" in supervisor.policy.current.pools:
        Liaison(view)
    if view.admin_listener:
        view.desks["dashboard"] = open_desk(supervisor, "dashboard", [view.admin_listener], shared=False)
        _report_to_dashboard(view)


def _report_to_dashboard(view: View) -> None:
    def answer(question: str, report: Callable[[Message], Message]) -> None:
        view.supervisor.on(
            f"op:dashboard-{question}",
            lambda child, asked: child.send({"op": "dashboard-report", "report": report(asked)}),
        )

    history = History(view)
    answer("status", lambda _: status.snapshot(view))
    answer("history", lambda asked: history.report(asked["span"]))


@dataclass
class _Handover:
    """What each keeper must be told of a worker."""

    terms: list[object]
    journal: int
    overran: list[str] | None = None  # the runs that it is being killed for
    death: tuple[str, bool, list[str] | None] | None = None


class Liaison:
    """Between job workers and keepers."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._supervisor = supervisor = view.supervisor
        self._handovers: dict[int, _Handover] = {}
        self._keepers: set[Child] = set()
        self._announced: set[str] = set()  # pools
        self._name = f"{os.urandom(4).hex()}/{os.getpid()}"  # A pid alone repeats when a container restarts.
        supervisor.on("fork", self._on_fork)
        supervisor.on("ready", self._on_ready)
        supervisor.on("exit", self._on_exit)
        supervisor.on("op:job-terms", self._on_terms)
        supervisor.on("op:job-kill", self._on_kill)
        supervisor.on(
            "op:job-tainted", lambda child, _: supervisor.policy.evict(child.record, monotonic(), "timeout")
        )
        supervisor.on("op:job-buried", self._on_buried)
        supervisor.on("op:job-counts", lambda _keeper, message: view.job_counts.update(message["counts"]))
        supervisor.on("stopped", lambda: close_all(handover.journal for handover in self._handovers.values()))

    def _on_fork(self, child: Child) -> None:
        if child.record.pool.entry != _ENTRY:
            return
        settings = child.record.release.settings
        pools = _job_pools(self._view.command, settings)
        pool = pools[child.record.slot.pool]
        child.order.update(
            kind="job",
            master=self._name,
            threads=pool.threads,
            tasks=pool.tasks,
            other_tasks=[pattern for other in pools.values() for pattern in other.tasks],
            directory=os.path.normpath(os.path.join(self._supervisor.place.directory, settings.chdir or "")),
            store=self._view.job_store if child.order["unproven"] else None,
        )

    def _on_terms(self, child: Child, message: Message) -> None:
        self._handovers[child.id] = _Handover(message["terms"], message["fds"][0])
        self._view.tasks.boards[child.id] = TaskBoard(message["fds"][1], message["tasks"])
        os.close(message["fds"][1])
        for keeper in self._keepers:
            self._introduce(keeper, child.id)
        old, new = self._view.job_store, message["location"]
        self._view.job_store = new
        if (pool := child.record.slot.pool) not in self._announced:
            self._announced.add(pool)
            subject = "Taking" if pool == "job" else f"The pool {pool} is taking"
            logger.info("%s jobs from %s. Tasks: %s.", subject, new, ", ".join(message["tasks"]) or "none")
        if old not in (None, new):
            logger.warning("The queue has moved to %s. Jobs that are left in %s will not run.", new, old)

    def _on_ready(self, child: Child) -> None:
        if child.record.slot.pool == "keeper":
            self._keepers.add(child)
            for worker in self._handovers:
                self._introduce(child, worker)

    def _introduce(self, keeper: Child, worker: int) -> None:
        handover = self._handovers[worker]
        keeper.send({"op": "watch", "worker": worker, "terms": handover.terms}, [os.dup(handover.journal)])
        if handover.death:
            keeper.send({"op": "died", "worker": worker, "death": handover.death})

    def _on_kill(self, _keeper: Child, message: Message) -> None:
        if child := self._supervisor.children.get(message["worker"]):
            handover = self._handovers[child.id]
            handover.overran = handover.overran or message["overran"]
            cause = "timeout" if handover.overran else "cancel"
            self._supervisor.policy.evict(child.record, monotonic(), cause, kill=True)

    def _on_exit(self, child: Child, how: ExitStatus) -> None:
        self._keepers.discard(child)
        if handover := self._handovers.get(child.id):
            handover.death = str(how), child.record.phase is Phase.DYING, handover.overran
            for keeper in self._keepers:
                keeper.send({"op": "died", "worker": child.id, "death": handover.death})

    def _on_buried(self, _keeper: Child, message: Message) -> None:
        self._view.tasks.retire(message["worker"], message["charged"])
        if handover := self._handovers.pop(message["worker"], None):
            os.close(handover.journal)
