"""The keeper's record of one job worker, and the decision to stop a job, which never waits for a store.

    its timeout passes, or it is cancelled ─▶ the worker is alarmed, and raises inside the job
                    GRACE later, still running ─▶ the worker is killed
    but while other jobs are running beside it ─▶ only after PATIENCE, and they are given back uncharged

A worker with one thread is killed at once when its job is cancelled: nobody else is hurt.
"""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prefork.jobs import rules
from prefork.jobs.journal import Journal, Progress
from prefork.jobs.model import Claim, Entry, Order, Outcome
from prefork.jobs.schedules import Periodic, Timing

ALARM = signal.SIGURG
"""Nothing else has a use for it, and a process that does not expect it ignores it."""

GRACE = 2.0
PATIENCE = 5.0


class Terms(NamedTuple):
    """What a worker tells the keeper about itself and its queue."""

    url: str
    worker: str
    origin: str
    lease: float
    keep_for: float
    keep_at_most: int
    threads: int = 1
    tasks: Sequence[str] = ()  # those that it takes
    known: Sequence[str] = ()  # all of its queue's
    periodic: Mapping[str, Periodic] = {}

    @classmethod
    def from_json(cls, values: list[Any]) -> "Terms":
        """A worker of another release may know more fields, or fewer."""
        terms = cls(*values[: len(cls._fields)])
        periodic = {
            name: Periodic(Timing(*t), Order(*o), Entry(*e)) for name, (t, o, e) in terms.periodic.items()
        }
        return terms._replace(periodic=periodic)


class Death(NamedTuple):
    """`how` completes "The worker …". `overran` has the runs that it was killed for."""

    how: str
    deliberate: bool
    overran: Sequence[str] | None = None

    def outcome(self, claim: Claim, alone: bool) -> Outcome:
        """Of a job that was running, alone or beside others."""
        if claim.run in (self.overran or ()):
            return rules.timed_out(claim)
        return rules.returned(claim) if self.deliberate else rules.crashed(claim, self.how, alone=alone)


class Verdict(NamedTuple):
    alarm: bool = False
    kill: bool = False
    overran: Sequence[Claim] = ()


@dataclass(eq=False)
class WatchedWorker:
    """`seen` is its journal as last read. It is kept until its jobs are settled, which is after its death."""

    id: int
    terms: Terms
    journal: Journal
    death: Death | None = None
    condemned: bool = False
    cancelled: dict[str, float] = field(default_factory=dict)  # when each run was found to be
    relieved: Claim | None = None
    seen: list[Progress] = field(default_factory=list)

    def judge(self, now: float) -> Verdict:
        running = [(each.running, each.since) for each in self.seen if each.running]
        deadlines = {
            claim: since + timeout
            for claim, since in running
            if (timeout := rules.decode_policy(claim.policy).timeout) and since + timeout <= now
        }
        cancelled = {claim: when for claim, _ in running if (when := self.cancelled.get(claim.run))}
        overdue = deadlines | cancelled
        if not overdue:
            return Verdict()
        first = min([*deadlines.values(), *cancelled.values()])
        allowed = (
            PATIENCE if len(overdue) < len(running) else 0 if cancelled and self.terms.threads == 1 else GRACE
        )
        # One that ran out of time only later may have been starved by the first.
        overran = [claim for claim, deadline in deadlines.items() if deadline <= first + GRACE]
        return Verdict(alarm=True, kill=now >= first + allowed, overran=overran)
