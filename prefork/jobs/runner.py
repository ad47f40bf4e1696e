"""A job worker's loop: hand in outcomes and claim more in one call, run them, sleep when there are none.

Only tasks that this worker has measured as quick are claimed in batches, and a batch is a few
milliseconds of work. No job of a batch begins more than BATCH_DEADLINE after the first did, which
is what lets the keeper give the rest to other workers, with no lock, when one turns out to be slow.
"""

import asyncio
import contextvars
import hashlib
import inspect
import os
import socket
import time
from collections.abc import Callable, Coroutine, Sequence
from itertools import count
from types import FrameType
from typing import Any, Protocol

from prefork.jobs import rules
from prefork.jobs.attempt import Attempt
from prefork.jobs.context import RunningJob
from prefork.jobs.errors import StoreError, StoreUnfit
from prefork.jobs.execute import Executor
from prefork.jobs.journal import Journal, JournalPage, account_for
from prefork.jobs.model import Batch, Claim, Demand, Lease, Limit, Outcome
from prefork.jobs.outage import Outage
from prefork.jobs.queue import Queue
from prefork.jobs.stores.base import POLL
from prefork.process.reactor import Reactor

QUICK = 0.001
BATCH_TIME = 0.004
BATCH_DEADLINE = 0.02
MAX_BATCH = 256


class Observer(Protocol):
    def began(self, claim: Claim) -> None: ...
    def ended(self, claim: Claim, outcome: Outcome, seconds: float) -> None: ...
    def stopped(self, claim: Claim) -> None:
        """The job was cut short, so it may have left processes behind."""


class BatchSizer:
    """How long tasks take here, and so how many jobs to claim at once."""

    def __init__(self) -> None:
        self.most = 1
        self._means: dict[str, float] = {}

    def record(self, task: str, seconds: float) -> None:
        self._means[task] = 0.8 * self._means.get(task, seconds) + 0.2 * seconds

    def resize(self, jobs: int, seconds: float) -> None:
        self.most = max(1, min(2 * self.most, MAX_BATCH, int(BATCH_TIME * jobs / max(seconds, 1e-9))))

    def quick(self, limits: dict[str, Limit]) -> list[str]:
        return [task for task, mean in self._means.items() if mean < QUICK and task not in limits]


class Runner:
    """Runs one job at a time, on the calling thread. `reactor` is turned between batches, and ends a sleep."""

    def __init__(
        self,
        queue: Queue,
        tasks: Sequence[str],
        origin: str,
        journal: Journal,
        observer: Observer,
        reactor: Reactor,
    ) -> None:
        self._pid = os.getpid()
        self.lease = Lease(f"{socket.gethostname()}:{self._pid}:{os.urandom(4).hex()}", origin, queue.lease)
        self._queue = queue
        self._store = queue.store
        self._tasks = tasks
        self._crew = hashlib.sha256("\n".join(sorted(tasks)).encode()).hexdigest()[:12]
        self._limits = {name: limit for name in tasks if (limit := queue.definitions[name].limit)}
        self._tokens = (f"{self.lease.worker[-8:]}.{number}" for number in count())
        self._journal = journal
        self._observer = observer
        self._reactor = reactor
        self._executor = Executor(queue, self._run_coroutine)
        self._loop = asyncio.Runner()
        self._sizer = BatchSizer()
        self._outage = Outage()
        self._attempts: dict[JournalPage, Attempt] = {}  # those that are running
        self._introduced = False
        self._reconcile_at = time.monotonic() + self.lease.seconds

    def introduce(self) -> None:
        """Tell the store which tasks this worker has, and what producers without their code should know."""
        self._store.describe({name: task.outline.encode() for name, task in self._queue.definitions.items()})
        self._store.renew([self.lease._replace(tasks=self._tasks)])
        self._introduced = True

    def call(self, hook: Callable[[], Any]) -> None:
        """An async hook runs on the loop that async jobs use."""
        if inspect.iscoroutine(value := hook()):
            self._run_coroutine(value)

    def run(self, until: Callable[[], bool]) -> None:
        outcomes: list[Outcome] = []
        while True:
            self._reactor.turn(0)
            if until():
                break
            try:
                sizer = self._sizer
                batch = self._exchange(outcomes, sizer.most, sizer.quick(self._limits))
                outcomes = self._work(batch.claims) if batch.claims else []
                if not batch.claims:
                    self._store.wait(
                        POLL if batch.next_due is None else batch.next_due, self._reactor.fileno()
                    )
            except StoreError as error:
                self._reactor.turn(self._outage.failed(error))
        self._leave(outcomes)

    def on_alarm(self, _signal: int, frame: FrameType | None) -> None:
        """The keeper has seen a job that must stop. This may raise inside that job."""
        now = time.monotonic()
        for attempt in list(self._attempts.values()) if os.getpid() == self._pid else ():
            timeout = rules.decode_policy(attempt.claim.policy).timeout
            if attempt.stopped_at or (timeout and now - attempt.began >= timeout):
                attempt.stop(now, frame)

    def close(self) -> None:
        self._loop.close()

    def _exchange(
        self, outcomes: list[Outcome], most: int, together: Sequence[str], running: Sequence[str] = ()
    ) -> Batch:
        if self._outage.failures or not self._introduced:
            self.introduce()
        if self._outage.failures or time.monotonic() >= self._reconcile_at:
            # The last exchange may have claimed jobs though its reply was lost. And with no error at all, a
            # failover may have lost an outcome. Nobody else looks at the claims of a worker that lives.
            held = [claim for claim in self._store.held(self.lease.worker) if claim.run not in running]
            outcomes = account_for(held, outcomes)
            self._reconcile_at = time.monotonic() + self.lease.seconds
        demand = Demand(
            self.lease, next(self._tokens), most, together, self._limits, self._tasks, self._crew, running
        )
        batch = self._store.exchange(outcomes, demand)
        self._outage.over()
        return batch

    def _work(self, claims: list[Claim]) -> list[Outcome]:
        page = self._journal.pages[0]
        outcomes: list[Outcome] = []
        start = began = time.monotonic()
        page.start(claims)
        for claim in claims:
            if began - start > BATCH_DEADLINE:
                break
            outcome, ended = self._perform(page, claim, began)
            outcomes.append(outcome)
            self._sizer.record(claim.task, ended - began)
            began = ended
        self._sizer.resize(len(outcomes), began - start)
        return outcomes if len(outcomes) == len(claims) else account_for(claims, outcomes)

    def _perform(self, page: JournalPage, claim: Claim, began: float) -> tuple[Outcome, float]:
        """Also returns when it ended."""
        job = RunningJob(self._queue, claim)
        if rules.decode_policy(claim.policy).joins:
            job.read_ahead()
            began = time.monotonic()
        attempt = self._attempts[page] = Attempt(claim, began)
        page.begin(began)
        self._observer.began(claim)
        outcome = self._executor.execute(attempt, job)
        if os.getpid() != self._pid:
            os._exit(0)  # The task forked, and its child came back here.
        page.end(outcome)
        del self._attempts[page]
        job.end()  # It may wait for the store, now that no timeout is running.
        # Read only now that the journal shows no job running: see `_relieve` in upkeep.py.
        ended = time.monotonic()
        self._observer.ended(claim, outcome, ended - began)
        if attempt.stopped_at:
            self._observer.stopped(claim)
        return outcome, ended

    def _run_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """One loop serves all jobs, so that a client made in one can be used in the next."""
        return self._loop.run(coroutine, context=contextvars.copy_context())

    def _leave(self, outcomes: list[Outcome]) -> None:
        """A result is worth waiting for a store that is down. Anything else can be left to the keeper."""
        while True:
            try:
                self._store.exchange(outcomes)
                self._store.leave(self.lease.worker)
                return
            except StoreError as error:
                if isinstance(error, StoreUnfit) or all(outcome.refund for outcome in outcomes):
                    return
                time.sleep(self._outage.failed(error))
