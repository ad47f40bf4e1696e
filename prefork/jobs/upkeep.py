"""All that the keeper does in one store. Each step may be repeated, or done by two keepers at once, without harm."""

import logging
import math
import time
from collections.abc import Mapping
from typing import Protocol

from prefork.jobs import hosts, rules, schedules
from prefork.jobs.errors import StoreError
from prefork.jobs.journal import Progress, account_for
from prefork.jobs.model import Lease, Outcome, State, WorkerInfo, totals
from prefork.jobs.outage import Outage
from prefork.jobs.runner import BATCH_DEADLINE
from prefork.jobs.stores.base import Store
from prefork.jobs.watched import Death, Terms, WatchedWorker

logger = logging.getLogger("prefork.jobs")

TICK = 0.05
STALLED = 2.5 * BATCH_DEADLINE
UPKEEP = 1.0
UNSTAFFED = 2.0
"""Seconds for which jobs must have lacked a worker before that is logged: a reload brings one sooner."""


class MasterChannel(Protocol):
    """The keeper's words to the master. They may come from any thread."""

    def kill(self, worker: int, overran: list[str]) -> None: ...

    def buried(self, worker: int, charged: list[str]) -> None:
        """The worker's jobs are settled. `charged` has the task of each whose attempt failed with it."""

    def counted(self, counts: dict[State, int]) -> None: ...


class Upkeep:
    """A reload that changes the queue's URL makes a second. Only `watched` is shared between threads."""

    def __init__(self, store: Store, master: MasterChannel) -> None:
        self.watched: dict[int, WatchedWorker] = {}
        self._store = store
        self._master = master
        self._outage, self._ticks_outage = Outage(), Outage()
        self._retry_at = self._renew_at = self._tidy_at = self._fire_at = self._trust_leases_at = 0.0
        self._renewed: list[WatchedWorker] = []
        self._renewed_at: float | None = None  # when the last renewal that succeeded was begun
        self._lease = math.inf
        self._declared: Terms | None = None
        self._unstaffed: dict[str, float] = {}  # since when, by task; infinite once that is logged

    def attend(self) -> float:
        """Do what is due, and return the seconds until more is."""
        watched = list(self.watched.values())
        if not watched or time.monotonic() < self._retry_at:
            return TICK if watched else math.inf
        self._lease = min(worker.terms.lease for worker in watched)
        living = [worker for worker in watched if not worker.death]
        try:
            self._renew(watched)
            for worker in watched:
                if worker.death:
                    self._bury(worker, worker.death)
                elif not worker.condemned:
                    self._inspect(worker)
            if time.monotonic() >= self._tidy_at:
                self._tidy(max(living or watched, key=lambda worker: worker.id).terms)
            self._outage.over()
        except StoreError as error:
            self._retry_at = time.monotonic() + self._outage.failed(error)
            return TICK
        due = min(self._renew_at, self._tidy_at)
        if living:
            self._keep_schedules(max(living, key=lambda worker: worker.id).terms)
            due = min(due, self._fire_at)
        return max(0.005, due - time.monotonic())

    def _renew(self, watched: list[WatchedWorker]) -> None:
        began = time.monotonic()
        if began < self._renew_at and watched == self._renewed and not self._outage.failures:
            return
        self._store.renew(
            [Lease(w.terms.worker, w.terms.origin, w.terms.lease, w.terms.tasks) for w in watched]
        )
        self._renewed_at = self._renewed_at or began
        if self._outage.failures or self._lapsed():
            # The store was out of reach, perhaps for everyone. Give the others time to renew too.
            self._trust_leases_at = time.monotonic() + self._lease / 2
        self._renewed, self._renewed_at, self._renew_at = watched, began, began + self._lease / 4

    def _lapsed(self) -> bool:
        return time.monotonic() - (self._renewed_at or 0) > 0.6 * self._lease + TICK

    def _inspect(self, worker: WatchedWorker) -> None:
        now = time.monotonic()
        slow = [each for each in worker.journal.read() if each.running and now - each.since >= STALLED]
        if not slow:
            return
        if len(slow[0].claims) > 1 and worker.relieved != slow[0].running:
            self._relieve(slow[0])
            worker.relieved = slow[0].running
        lost = self._store.lost([each.running for each in slow if each.running])
        # Read the journal again: a job that has just ended is not held either.
        running = [each.running for each in worker.journal.read()] if lost else []
        lost = [claim for claim in lost if claim in running]
        for claim in lost:
            if claim.run not in worker.cancelled:
                logger.info("Job %s (%s) was cancelled or taken over. Stopping it.", claim.id, claim.task)
        worker.cancelled = {claim.run: worker.cancelled.get(claim.run, now) for claim in lost}

    def _relieve(self, progress: Progress) -> None:
        """Publish what a stalled batch has finished, and give back what it has not begun.

        The journal showed this job running after the batch's deadline had passed. The worker looks at
        the clock after it has recorded the job's end, so it will begin none of the rest.
        """
        others = [claim for claim in progress.claims if claim != progress.running]
        self._store.exchange(account_for(others, progress.outcomes))

    def _bury(self, worker: WatchedWorker, death: Death) -> None:
        pages, held = worker.journal.read(), self._store.held(worker.terms.worker)
        running = [page.running for page in pages if page.running]
        last = {claim: death.outcome(claim, alone=len(running) == 1) for claim in running}
        self._store.exchange(
            account_for(held, [*(each for page in pages for each in page.outcomes), *last.values()])
        )
        self._store.leave(worker.terms.worker)
        del self.watched[worker.id]
        runs = {claim.run for claim in held}
        charged = {
            claim: outcome for claim, outcome in last.items() if claim.run in runs and not outcome.refund
        }
        for claim, outcome in charged.items():
            if outcome.state == "failed":
                logger.error("Job %s (%s) has failed. %s", claim.id, claim.task, outcome.error)
        self._master.buried(worker.id, [claim.task for claim in charged])

    def _tidy(self, terms: Terms) -> None:
        now, workers = time.monotonic(), self._store.workers()
        self._recover(workers, terms.origin)
        backlog = self._store.tidy(terms.keep_for, terms.keep_at_most)
        self._tidy_at = now if backlog else now + min(UPKEEP, terms.lease / 4)
        counts = self._store.counts()
        self._master.counted(totals(counts))
        staffed = {task for worker in workers if not worker.expired for task in worker.tasks or ()}
        self._note_unstaffed(
            {task: n for task, state, n in counts if state == "queued" and task not in staffed}
        )

    def _recover(self, workers: list[WorkerInfo], origin: str) -> None:
        """Settle the jobs of other masters' workers that are gone. Ours reports its workers' deaths itself."""

        def lost(workers: list[WorkerInfo]) -> list[WorkerInfo]:
            # An expired lease means a lost host only if the store has been within our own reach.
            trusted = time.monotonic() >= self._trust_leases_at and not self._lapsed()
            return [
                w for w in workers if w.origin != origin and ((w.expired and trusted) or hosts.died_here(w))
            ]

        held = {worker.name: self._store.held(worker.name) for worker in lost(workers)}
        # Asked twice, since a worker that came back in between may hold new claims.
        for worker in lost(self._store.workers()) if held else ():
            if claims := held.get(worker.name):
                logger.warning("Worker %s is gone. Recovering its %d job(s).", worker.name, len(claims))
                outcomes: list[Outcome] = (
                    [rules.returned(claim) for claim in claims]  # The upgrade was no fault of theirs.
                    if worker.tasks is None
                    else rules.abandoned(claims, f"{worker.name} was lost with its host or master")
                )
                self._store.exchange(outcomes)
            self._store.leave(worker.name)

    def _note_unstaffed(self, queued: Mapping[str, int]) -> None:
        now = time.monotonic()
        self._unstaffed = {task: self._unstaffed.get(task, now) for task in queued}
        for task, since in self._unstaffed.items():
            if now - since >= UNSTAFFED:
                logger.warning(
                    "No worker has the task '%s'. Its %d job(s) wait for one that does.", task, queued[task]
                )
                self._unstaffed[task] = math.inf

    def _keep_schedules(self, terms: Terms) -> None:
        """By the newest worker's terms. A store that is too full for this still gets all the rest."""
        if self._ticks_outage.failures and time.monotonic() < self._fire_at:
            return
        old = self._declared
        try:
            if not old or (old.periodic, old.known) != (terms.periodic, terms.known):
                schedules.declare(self._store, terms.periodic, {*terms.known, *(old.periodic if old else ())})
                self._declared, self._fire_at = terms, 0.0 if terms.periodic else math.inf
            if time.monotonic() >= self._fire_at:
                self._fire_at = (
                    min(schedules.fire(self._store, terms.periodic), 5 * UPKEEP) + time.monotonic()
                )
            self._ticks_outage.over()
        except StoreError as error:
            self._fire_at = time.monotonic() + self._ticks_outage.failed(error)
