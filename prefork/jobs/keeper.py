"""Looks after one host's job workers from outside their processes, where no job can hold it up.

It has two threads. `enforce` reads only the workers' journals, and stops the jobs that overrun or are
cancelled, so no store can delay it. `attend` does everything that needs a store: see upkeep.py.
The keeper never runs the app's code.
"""

import logging
import time

from prefork.jobs import hosts
from prefork.jobs.journal import Journal
from prefork.jobs.stores import open_store
from prefork.jobs.upkeep import TICK, MasterChannel, Upkeep
from prefork.jobs.watched import ALARM, Death, Terms, WatchedWorker
from prefork.process.system import send_signal

logger = logging.getLogger("prefork.jobs")

IDLE_TICK = 0.25
CANCEL_POLL = 0.1


class Keeper:
    def __init__(self, master: MasterChannel) -> None:
        self._master = master
        self._stores: dict[str, Upkeep] = {}

    @property
    def idle(self) -> bool:
        return not self._all_watched()

    def watch(self, worker_id: int, terms: Terms, journal: Journal) -> None:
        if terms.url not in self._stores:
            self._stores[terms.url] = Upkeep(open_store(terms.url), self._master)
        self._stores[terms.url].watched[worker_id] = WatchedWorker(worker_id, terms, journal)

    def died(self, worker_id: int, death: Death) -> None:
        for worker in self._all_watched():
            if worker.id == worker_id:
                worker.death = death

    def look_for_survivors(self) -> bool:
        """Stand in for a master that can no longer report deaths, and say whether any worker lives."""
        for worker in self._all_watched():
            if not worker.death and not hosts.exists(hosts.pid_of(worker.terms.worker)):
                worker.death = Death("ended after its master", deliberate=False)
        return not all(worker.death for worker in self._all_watched())

    def enforce(self) -> float:
        """Returns the seconds until the next call, as `attend` does."""
        pause = IDLE_TICK
        for worker in self._all_watched():
            before, worker.seen = worker.seen, worker.journal.read()
            if worker.seen != before or any(page.running for page in worker.seen):
                pause = TICK
            if not (worker.death or worker.condemned):
                self._carry_out(worker)
        return pause

    def attend(self) -> float:
        busy = any(page.running for worker in self._all_watched() for page in worker.seen)
        return min(
            [CANCEL_POLL if busy else IDLE_TICK, *(each.attend() for each in list(self._stores.values()))]
        )

    def _carry_out(self, worker: WatchedWorker) -> None:
        verdict = worker.judge(time.monotonic())
        if verdict.kill:
            for claim in verdict.overran:
                logger.warning(
                    "Job %s (%s) is past its timeout, and will not stop. Killing it.", claim.id, claim.task
                )
            worker.condemned = True
            self._master.kill(worker.id, [claim.run for claim in verdict.overran])
        elif verdict.alarm:
            send_signal(hosts.pid_of(worker.terms.worker), ALARM)

    def _all_watched(self) -> list[WatchedWorker]:
        return [worker for each in list(self._stores.values()) for worker in list(each.watched.values())]
