"""The master's part in jobs: it stands between the job workers and their keeper, and never opens the store.

It holds each worker's journal until a keeper has settled that worker's jobs. So a keeper can die or be
replaced at any moment, and the next one is told everything.
"""

import os
from dataclasses import dataclass
from time import monotonic

from prefork.config import Settings
from prefork.log import logger
from prefork.process.channel import Message
from prefork.process.cpus import usable_cpus
from prefork.process.descriptors import close_all
from prefork.process.system import ExitStatus
from prefork.supervisor.children import Child
from prefork.supervisor.lending import Desk
from prefork.supervisor.records import Phase, Pool
from prefork.supervisor.reporting import status
from prefork.supervisor.reporting.view import View


def plan(command: str, settings: Settings) -> list[Pool]:
    alone = command == "work"
    queue, size = (settings.app, settings.workers) if alone else (settings.jobs, settings.job_workers)
    pools = []
    if queue:
        size = size or usable_cpus()[0]
        pools += [
            Pool("job", "prefork.worker.job", queue, size, "job worker", own_group=True, patient=True),
            Pool("keeper", "prefork.worker.job_keeper", None, 1, "keeper", auxiliary=True),
        ]
    if settings.admin:
        pools.append(Pool("dashboard", "prefork.worker.dashboard", queue, 1, "dashboard", auxiliary=True))
    return pools


def attach(view: View) -> None:
    supervisor = view.supervisor
    if "job" in supervisor.policy.current.pools:
        Wards(view)
    if view.admin_listener:
        view.desks["dashboard"] = Desk(supervisor, "dashboard", [view.admin_listener], shared=False)
        supervisor.on(
            "op:dashboard-status",
            lambda child, _: child.send({"op": "dashboard-status", "status": status.snapshot(view)}),
        )


@dataclass
class _Ward:
    terms: list[object]
    journal: int
    overran: str | None = None  # the claim that it is being killed for
    death: tuple[str, bool, str | None] | None = None


class Wards:
    def __init__(self, view: View) -> None:
        self._view = view
        self._supervisor = supervisor = view.supervisor
        self._wards: dict[int, _Ward] = {}
        self._keepers: set[Child] = set()
        name = f"{os.urandom(4).hex()}/{os.getpid()}"  # A pid alone repeats when a container restarts.
        supervisor.on("fork", lambda child: child.order.update(master=name))
        supervisor.on("ready", self._on_ready)
        supervisor.on("exit", self._on_exit)
        supervisor.on("op:job-terms", self._on_terms)
        supervisor.on("op:job-kill", self._on_kill)
        supervisor.on("op:job-buried", lambda _keeper, message: self._forget(message["worker"]))
        supervisor.on("op:job-counts", lambda _keeper, message: view.job_counts.update(message["counts"]))
        supervisor.on("stopped", lambda: close_all(ward.journal for ward in self._wards.values()))

    def _on_terms(self, child: Child, message: Message) -> None:
        self._wards[child.id] = _Ward(message["terms"], message["fds"][0])
        for keeper in self._keepers:
            self._introduce(keeper, child.id)
        old, new = self._view.job_store, message["location"]
        self._view.job_store = new
        if old is None:
            logger.info("Taking jobs from %s. Tasks: %s.", new, ", ".join(message["tasks"]) or "none")
        elif new != old:
            logger.warning("The queue has moved to %s. Jobs that are left in %s will not run.", new, old)

    def _on_ready(self, child: Child) -> None:
        if child.record.slot.pool == "keeper":
            self._keepers.add(child)
            for worker in self._wards:
                self._introduce(child, worker)

    def _introduce(self, keeper: Child, worker: int) -> None:
        ward = self._wards[worker]
        keeper.send({"op": "watch", "worker": worker, "terms": ward.terms}, [os.dup(ward.journal)])
        if ward.death:
            keeper.send({"op": "died", "worker": worker, "death": ward.death})

    def _on_kill(self, _keeper: Child, message: Message) -> None:
        if child := self._supervisor.children.get(message["worker"]):
            ward = self._wards[child.id]
            ward.overran = ward.overran or message["overran"]
            cause = "timeout" if ward.overran else "cancel"
            self._supervisor.policy.evict(child.record, monotonic(), cause, kill=True)

    def _on_exit(self, child: Child, how: ExitStatus) -> None:
        self._keepers.discard(child)
        if ward := self._wards.get(child.id):
            ward.death = str(how), child.record.phase is Phase.DYING, ward.overran
            for keeper in self._keepers:
                keeper.send({"op": "died", "worker": child.id, "death": ward.death})

    def _forget(self, worker: int) -> None:
        if ward := self._wards.pop(worker, None):
            os.close(ward.journal)
