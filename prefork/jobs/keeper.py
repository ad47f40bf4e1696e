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
from prefork.jobs.upkeep import TICK, Master, Upkeep
from prefork.jobs.wards import ALARM, Death, Terms, Ward
from prefork.process.system import send_signal

logger = logging.getLogger("prefork.jobs")

IDLE_TICK = 0.25
CANCEL_POLL = 0.1


class Keeper:
    def __init__(self, master: Master) -> None:
        self._master = master
        self._stores: dict[str, Upkeep] = {}

    @property
    def idle(self) -> bool:
        return not self._wards()

    def watch(self, worker: int, terms: Terms, journal: Journal) -> None:
        if terms.url not in self._stores:
            self._stores[terms.url] = Upkeep(open_store(terms.url), self._master)
        self._stores[terms.url].wards[worker] = Ward(worker, terms, journal)

    def died(self, worker: int, death: Death) -> None:
        for ward in self._wards():
            if ward.id == worker:
                ward.death = death

    def look_for_survivors(self) -> bool:
        """Stand in for a master that can no longer report deaths, and say whether any worker lives."""
        for ward in self._wards():
            if not ward.death and not hosts.exists(hosts.pid_of(ward.terms.worker)):
                ward.death = Death("ended after its master", deliberate=False)
        return not all(ward.death for ward in self._wards())

    def enforce(self) -> float:
        """Returns the seconds until the next call, as `attend` does."""
        pause = IDLE_TICK
        for ward in self._wards():
            before, ward.seen = ward.seen, ward.journal.read()
            if ward.seen != before or any(page.running for page in ward.seen):
                pause = TICK
            if not (ward.death or ward.condemned):
                self._carry_out(ward)
        return pause

    def attend(self) -> float:
        busy = any(page.running for ward in self._wards() for page in ward.seen)
        return min(
            [CANCEL_POLL if busy else IDLE_TICK, *(each.attend() for each in list(self._stores.values()))]
        )

    def _carry_out(self, ward: Ward) -> None:
        verdict = ward.judge(time.monotonic())
        if verdict.kill:
            for claim in verdict.overran:
                logger.warning(
                    "Job %s (%s) is past its timeout, and will not stop. Killing it.", claim.id, claim.task
                )
            ward.condemned = True
            self._master.kill(ward.id, [claim.run for claim in verdict.overran])
        elif verdict.alarm:
            send_signal(hosts.pid_of(ward.terms.worker), ALARM)

    def _wards(self) -> list[Ward]:
        return [ward for each in list(self._stores.values()) for ward in list(each.wards.values())]
