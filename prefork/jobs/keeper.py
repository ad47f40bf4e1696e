"""Looks after one host's job workers from outside their processes, where no job can hold it up.

It renews their leases, has them killed when a job overruns or is no longer theirs, settles the jobs
of those that died, recovers the jobs of hosts that fell silent, and applies retention. It never
runs the app's code. Each step may be repeated, or done by two keepers at once, without harm.
"""

import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from prefork.jobs import rules
from prefork.jobs.errors import StoreError
from prefork.jobs.journal import Journal, Progress, account_for
from prefork.jobs.model import Claim, Lease, Outcome, State, WorkerInfo, totals
from prefork.jobs.runner import BATCH_DEADLINE, Outage
from prefork.jobs.stores import open_store
from prefork.jobs.stores.base import Store

logger = logging.getLogger("prefork.jobs")

TICK = 0.05
IDLE_TICK = 0.25
STALLED = 2.5 * BATCH_DEADLINE
CANCEL_POLL = 0.1
UPKEEP = 1.0


class Terms(NamedTuple):
    """What a worker tells the keeper about itself and its queue."""

    url: str
    worker: str
    origin: str
    lease: float
    keep_for: float
    keep_at_most: int


class Death(NamedTuple):
    """`how` completes "The worker …". `overran` is the token and id of the claim it was killed for."""

    how: str
    deliberate: bool
    overran: str | None = None


@dataclass
class Ward:
    terms: Terms
    journal: Journal
    death: Death | None = None
    condemned: bool = False
    relieved: Claim | None = None
    checked_at: float = 0.0
    seen: Progress | None = None


@dataclass
class Site:
    """One store. There are two for a while after a reload that changed the queue's URL."""

    store: Store
    terms: Terms
    wards: dict[int, Ward] = field(default_factory=dict)
    outage: Outage = field(default_factory=Outage)
    retry_at: float = 0.0
    renew_at: float = 0.0
    renewed_at: float | None = None  # when the last renewal that succeeded was begun
    upkeep_at: float = 0.0
    trust_leases_at: float = 0.0

    @property
    def lease(self) -> float:
        return min(ward.terms.lease for ward in self.wards.values()) if self.wards else self.terms.lease

    def renew(self) -> None:
        began = time.monotonic()
        self.store.renew([Lease(w.terms.worker, w.terms.origin, w.terms.lease) for w in self.wards.values()])
        self.renewed_at = self.renewed_at or began
        if self.outage.failures or self._lapsed():
            # The store was out of reach, perhaps for everyone. Give the others time to renew too.
            self.trust_leases_at = time.monotonic() + self.lease / 2
        self.renewed_at, self.renew_at = began, began + self.lease / 4

    def trusts_leases(self) -> bool:
        """An expired lease means a lost host only if the store has been within our own reach."""
        return time.monotonic() >= self.trust_leases_at and not self._lapsed()

    def _lapsed(self) -> bool:
        return time.monotonic() - (self.renewed_at or 0) > 0.6 * self.lease + TICK


class Keeper:
    """`kill(worker, overran)` asks for a worker's death, and `buried(worker)` says its jobs are settled.

    `counted` hears how many jobs are in each state, about once a second.
    """

    def __init__(
        self,
        kill: Callable[[int, str | None], None],
        buried: Callable[[int], None],
        counted: Callable[[dict[State, int]], None],
    ) -> None:
        self._kill = kill
        self._buried = buried
        self._counted = counted
        self._sites: dict[str, Site] = {}

    @property
    def idle(self) -> bool:
        return not any(site.wards for site in self._sites.values())

    def watch(self, worker: int, terms: Terms, journal: Journal) -> None:
        if terms.url not in self._sites:
            self._sites[terms.url] = Site(open_store(terms.url), terms)
        site = self._sites[terms.url]
        site.terms, site.renew_at = terms, 0.0
        site.wards[worker] = Ward(terms, journal)

    def died(self, worker: int, death: Death) -> None:
        for site in self._sites.values():
            if worker in site.wards:
                site.wards[worker].death = death

    def look_for_survivors(self) -> bool:
        """Stand in for a master that can no longer report deaths, and say whether any worker lives."""
        wards = [ward for site in self._sites.values() for ward in site.wards.values()]
        for ward in wards:
            if not ward.death and not _exists(_pid_of(ward.terms.worker)):
                ward.death = Death("ended after its master", deliberate=False)
        return not all(ward.death for ward in wards)

    def tick(self) -> float:
        """Do what is due, and return the seconds until the next call."""
        pause = IDLE_TICK
        for site in self._sites.values():
            for worker, ward in site.wards.items():
                before, ward.seen = ward.seen, ward.journal.read()
                if ward.death or ward.seen.running or ward.seen != before:
                    pause = min(pause, TICK)
                if not ward.death:
                    self._enforce_timeout(worker, ward, ward.seen)
            pause = min(pause, site.lease / 8)
            if site.wards and time.monotonic() >= site.retry_at:
                try:
                    if self._attend(site):
                        pause = min(pause, 0.005)
                    site.outage.over()
                except StoreError as error:
                    site.retry_at = time.monotonic() + site.outage.failed(error)
        return pause

    def _attend(self, site: Site) -> bool:
        """Returns whether retention has more to do."""
        now = time.monotonic()
        if now >= site.renew_at or site.outage.failures:
            site.renew()
        for worker, ward in list(site.wards.items()):
            if ward.death:
                self._bury(site.store, ward, ward.death)
                del site.wards[worker]
                self._buried(worker)
            elif not ward.condemned:
                self._inspect(site.store, worker, ward)
        if now < site.upkeep_at:
            return False
        _recover_lost_workers(site)
        backlog = site.store.tidy(site.terms.keep_for, site.terms.keep_at_most)
        site.upkeep_at = now if backlog else now + min(UPKEEP, site.terms.lease / 4)
        self._counted(totals(site.store.counts()))
        return backlog

    def _enforce_timeout(self, worker: int, ward: Ward, progress: Progress) -> None:
        claim = progress.running
        if claim and not ward.condemned:
            timeout = rules.decode_policy(claim.policy).timeout
            if timeout and time.monotonic() - progress.since > timeout:
                logger.warning("Job %s (%s) is past its timeout of %g s.", claim.id, claim.task, timeout)
                ward.condemned = True
                self._kill(worker, claim.token + claim.id)

    def _inspect(self, store: Store, worker: int, ward: Ward) -> None:
        now = time.monotonic()
        progress = ward.journal.read()
        claim = progress.running
        if claim is None or now - progress.since < STALLED:
            return
        if len(progress.claims) > 1 and ward.relieved != claim:
            _relieve(store, progress)
            ward.relieved = claim
        if now - ward.checked_at >= CANCEL_POLL:
            ward.checked_at = now
            # Read the journal again: a job that has just ended is not held either.
            if not store.holds(claim) and ward.journal.read().running == claim:
                logger.info("Job %s (%s) was cancelled or taken over. Stopping it.", claim.id, claim.task)
                ward.condemned = True
                self._kill(worker, None)

    def _bury(self, store: Store, ward: Ward, death: Death) -> None:
        progress = ward.journal.read()
        last = [_last_outcome(progress.running, death)] if progress.running else []
        store.exchange(account_for(store.held(ward.terms.worker), progress.outcomes + last))
        store.leave(ward.terms.worker)
        ward.journal.close()


def _last_outcome(claim: Claim, death: Death) -> Outcome:
    if death.overran == claim.token + claim.id:
        return rules.failed(claim, f"Timed out after {rules.decode_policy(claim.policy).timeout:g} s.")
    if death.deliberate:
        return rules.returned(claim)
    return rules.crashed(claim, f"The worker {death.how}.")


def _relieve(store: Store, progress: Progress) -> None:
    """Publish what a stalled batch has finished, and give back what it has not begun.

    The journal showed this job running after the batch's deadline had passed. The worker looks at
    the clock after it has recorded the job's end, so it will begin none of the rest.
    """
    others = [claim for claim in progress.claims if claim != progress.running]
    store.exchange(account_for(others, progress.outcomes))


def _recover_lost_workers(site: Site) -> None:
    def lost() -> set[str]:
        # Our own master reports its workers' deaths, with their journals.
        others = [worker for worker in site.store.workers() if worker.origin != site.terms.origin]
        return {w.name for w in others if (w.expired and site.trusts_leases()) or _is_gone(w)}

    held = {name: site.store.held(name) for name in lost()}
    # Asked twice, since a worker that came back in between may hold new claims.
    for name in held.keys() & lost() if held else ():
        if held[name]:
            logger.warning("Worker %s is gone. Recovering its %d job(s).", name, len(held[name]))
            site.store.exchange(
                rules.abandoned(held[name], f"The worker {name} was lost with its host or master.")
            )
        site.store.leave(name)


def origin_of(master: str) -> str:
    """Names a master, given as TOKEN/PID, so that others in this container can look for it."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}/{master}"


def _is_gone(worker: WorkerInfo) -> bool:
    """There is no need to wait out the lease of a worker that died here together with its master."""
    if not worker.origin.startswith(origin_of("")):
        return False
    return not _exists(int(worker.origin.rpartition("/")[2])) and not _exists(_pid_of(worker.name))


def _pid_of(worker: str) -> int:
    return int(worker.split(":")[-2])


def _exists(pid: int) -> bool:
    # The signal comes first, since /proc may be mounted so as to hide other users' processes.
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError as error:
        return isinstance(error, PermissionError)
