"""The worker that runs jobs. It has one thread, which listens to the master between batches."""

import logging
import os

from prefork.errors import PreforkError
from prefork.jobs import Queue, StoreError
from prefork.jobs.errors import StoreUnfit
from prefork.jobs.journal import Journal
from prefork.jobs.keeper import Terms, origin_of
from prefork.jobs.model import Claim, Outcome
from prefork.jobs.runner import Runner
from prefork.jobs.stores import INLINE_URL
from prefork.process import system
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import SPENT, LanePage
from prefork.worker import loading
from prefork.worker.runtime import Runtime

logger = logging.getLogger("prefork.jobs")


def load_queue(spec: str) -> Queue:
    queue = loading.load(spec)
    if not isinstance(queue, Queue):
        raise PreforkError(f"'{spec}' is not a prefork.jobs.Queue: its type is {type(queue).__name__}.")
    return queue


class Reporter:
    """Tells the scoreboard and the log what the runner does."""

    def __init__(self, page: LanePage) -> None:
        self._page = page

    def began(self, claim: Claim) -> None:
        self._page.begin_task(f"{claim.task} {claim.id}")

    def ended(self, claim: Claim, outcome: Outcome, seconds: float) -> None:
        self._page.times[SPENT] += seconds
        self._page.end_task()
        if outcome.state == "complete":
            logger.debug("Job %s (%s) is complete after %.3fs.", claim.id, claim.task, seconds)
        elif outcome.state == "failed":
            cause = (outcome.traceback or outcome.error or "").rstrip()
            logger.error("Job %s (%s) has failed.\n%s", claim.id, claim.task, cause)
        else:
            facts = claim.id, claim.task, claim.attempt, outcome.delay, outcome.error
            logger.warning("Job %s (%s) failed attempt %d, and runs again in %.1fs. %s", *facts)


def run(runtime: Runtime) -> None:
    queue = load_queue(runtime.order["app"])
    if runtime.order["unproven"]:
        _check_store(queue)
    reactor = Reactor()
    journal = Journal(system.anonymous_file("journal"))
    origin = origin_of(runtime.order["master"])
    runner = Runner(queue, origin, journal, Reporter(runtime.board.lanes[0]), reactor)
    terms = Terms(queue.url, runner.lease.worker, origin, queue.lease, queue.keep_for, queue.keep_at_most)
    facts = {"terms": terms, "location": queue.location, "tasks": sorted(queue.tasks)}
    runtime.send({"op": "job-terms", **facts}, (os.dup(journal.fd),))

    runtime.on("go", lambda _: reactor.stop())
    runtime.on("drain", lambda _: reactor.stop())
    runtime.catch_term()
    runtime.ready(reactor)
    reactor.run()
    runner.run(until=lambda: runtime.draining or bool(runtime.exit_code))


def _check_store(queue: Queue) -> None:
    """A store that can never serve fails the start or the reload. One that is merely down is waited for."""
    if queue.url == INLINE_URL:
        raise PreforkError(f"A queue at {INLINE_URL} runs its jobs itself, so workers would find none.")
    try:
        queue.paused()
    except StoreError as error:
        if isinstance(error, StoreUnfit):
            raise
