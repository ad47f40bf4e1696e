"""A job worker's loop: hand in outcomes and claim more in one call, run them, sleep when there are none.

Only tasks that this worker has measured as quick are claimed in batches, and a batch is a few
milliseconds of work. No job of a batch begins more than BATCH_DEADLINE after the first did, which
is what lets the keeper give the rest to other workers, with no lock, when one turns out to be slow.
"""

import asyncio
import contextvars
import logging
import os
import socket
import time
from collections.abc import Callable, Coroutine
from itertools import count
from typing import Any, Protocol

from prefork.jobs.errors import StoreError
from prefork.jobs.execute import execute
from prefork.jobs.journal import Journal, account_for
from prefork.jobs.model import Batch, Claim, Demand, Lease, Outcome
from prefork.jobs.queue import Queue
from prefork.jobs.stores.base import POLL
from prefork.process.reactor import Reactor

logger = logging.getLogger("prefork.jobs")

QUICK = 0.001
BATCH_TIME = 0.004
BATCH_DEADLINE = 0.02
MAX_BATCH = 128


class Observer(Protocol):
    def began(self, claim: Claim) -> None: ...
    def ended(self, claim: Claim, outcome: Outcome, seconds: float) -> None: ...


class Pace:
    """How long tasks take here, and so how many jobs to claim at once."""

    def __init__(self) -> None:
        self.most = 1
        self._means: dict[str, float] = {}

    def record(self, task: str, seconds: float) -> None:
        self._means[task] = 0.8 * self._means.get(task, seconds) + 0.2 * seconds

    def resize(self, jobs: int, seconds: float) -> None:
        self.most = max(1, min(2 * self.most, MAX_BATCH, int(BATCH_TIME * jobs / max(seconds, 1e-9))))

    def quick(self, limits: dict[str, int]) -> list[str]:
        return [task for task, mean in self._means.items() if mean < QUICK and task not in limits]


class Outage:
    """Logs a store's failure and its recovery once each, however often it is tried in between."""

    def __init__(self) -> None:
        self.failures = 0

    def failed(self, error: StoreError) -> float:
        """Returns how long to wait before the next try."""
        if not self.failures:
            logger.warning("%s Trying again until it is back.", error)
        self.failures += 1
        return min(0.05 * self.failures, 0.5)

    def over(self) -> None:
        if self.failures:
            logger.info("The job store is back.")
            self.failures = 0


class Runner:
    def __init__(
        self, queue: Queue, origin: str, journal: Journal, observer: Observer, reactor: Reactor
    ) -> None:
        """`reactor` is turned between batches, and its events end a sleep."""
        self._pid = os.getpid()
        self.lease = Lease(f"{socket.gethostname()}:{self._pid}:{os.urandom(4).hex()}", origin, queue.lease)
        self._journal = journal
        self._queue = queue
        self._store = queue.store
        self._observer = observer
        self._pace = Pace()
        self._outage = Outage()
        self._loop = asyncio.Runner()
        self._tokens = (f"{self.lease.worker[-8:]}.{number}" for number in count())
        self._reactor = reactor

    def run(self, until: Callable[[], bool]) -> None:
        outcomes: list[Outcome] = []
        unsure = False
        try:
            while True:
                self._reactor.turn(0)
                if until():
                    break
                try:
                    if unsure:
                        # The last exchange may have claimed jobs though its reply was lost.
                        outcomes = account_for(self._store.held(self.lease.worker), outcomes)
                    batch = self._store.exchange(outcomes, self._demand())
                    outcomes, unsure = [], False
                    self._outage.over()
                    if batch.claims:
                        outcomes = self._work(batch.claims)
                    else:
                        self._sleep(batch)
                except StoreError as error:
                    unsure = True
                    self._reactor.turn(self._outage.failed(error))
            self._leave(outcomes)
        finally:
            self._loop.close()

    def _demand(self) -> Demand:
        limits = {name: task.concurrency for name, task in self._queue.tasks.items() if task.concurrency}
        return Demand(self.lease, next(self._tokens), self._pace.most, self._pace.quick(limits), limits)

    def _work(self, claims: list[Claim]) -> list[Outcome]:
        journal, observer, tasks = self._journal, self._observer, self._queue.tasks
        clock = time.monotonic
        outcomes: list[Outcome] = []
        start = began = clock()
        journal.start(claims)
        for claim in claims:
            if began - start > BATCH_DEADLINE:
                break
            journal.begin(began)
            observer.began(claim)
            outcome = execute(self._store, tasks, claim, self._run_coroutine)
            if os.getpid() != self._pid:
                os._exit(0)  # The task forked, and its child came back here.
            journal.end(outcome)
            outcomes.append(outcome)
            # Read only now that the journal shows no job running: see the keeper's `_relieve`.
            ended = clock()
            observer.ended(claim, outcome, ended - began)
            if claim.task in tasks:
                self._pace.record(claim.task, ended - began)
            began = ended
        self._pace.resize(len(outcomes), began - start)
        return outcomes if len(outcomes) == len(claims) else account_for(claims, outcomes)

    def _run_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """One loop serves all jobs, so that a client made in one can be used in the next."""
        return self._loop.run(coroutine, context=contextvars.copy_context())

    def _sleep(self, batch: Batch) -> None:
        self._store.wait(POLL if batch.next_due is None else batch.next_due, self._reactor.fileno())

    def _leave(self, outcomes: list[Outcome]) -> None:
        """A result is worth waiting for a store that is down. Anything else can be left to the keeper."""
        while True:
            try:
                self._store.exchange(outcomes)
                self._store.leave(self.lease.worker)
                return
            except StoreError as error:
                if all(outcome.refund for outcome in outcomes):
                    return
                time.sleep(self._outage.failed(error))
