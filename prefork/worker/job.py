"""The worker that runs jobs. Its main thread listens to the master between them."""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec

from prefork import log
from prefork.errors import PreforkError
from prefork.jobs import Queue, StoreError, sleeping
from prefork.jobs.errors import StoreUnfit
from prefork.jobs.hosts import origin_of
from prefork.jobs.journal import Journal
from prefork.jobs.model import Claim, Outcome
from prefork.jobs.runner import Runner
from prefork.jobs.threads import ThreadedRunner
from prefork.jobs.watched import ALARM, Terms
from prefork.process import system
from prefork.process.reactor import Reactor
from prefork.process.task_board import TaskBoard
from prefork.worker import job_checks, loading
from prefork.worker.job_log import JobLog
from prefork.worker.runtime import Runtime

logger = logging.getLogger("prefork.jobs")


def load(spec: str) -> Queue:
    """The queue, with the tasks of the Django project if there is one. Its own module may be what names that."""
    if spec.startswith("prefork.jobs.django:") and not os.environ.get("DJANGO_SETTINGS_MODULE"):
        raise PreforkError(f"{spec} gets its tasks from a Django project. Set DJANGO_SETTINGS_MODULE.")
    _set_up_django()
    queue = loading.load(spec)
    if not isinstance(queue, Queue):
        raise PreforkError(f"'{spec}' is not a prefork.jobs.Queue: its type is {type(queue).__name__}.")
    _set_up_django()
    logger.disabled = False  # dictConfig disables each logger that it does not mention.
    return queue


def _set_up_django() -> None:
    if os.environ.get("DJANGO_SETTINGS_MODULE") and find_spec("django"):
        from prefork.jobs.django import set_up

        set_up()
        log.revive()


class Reporter:
    """Tells the scoreboard, the task board and the log what the runner does, from any thread."""

    def __init__(self, runtime: Runtime, board: TaskBoard) -> None:
        self.tainted = False  # The worker must take no more jobs.
        self._runtime = runtime
        self._page = runtime.board.lanes[0]
        self._board = board
        self._log = JobLog(runtime.log, runtime.settings.log_format == "json", runtime.settings.log_level)
        self._lock = threading.Lock()
        self._running: dict[int, str] = {}  # labels, the oldest first; the scoreboard shows that one

    def began(self, claim: Claim) -> None:
        label = f"{claim.task} {claim.id}"
        with self._lock:
            if not self._running:
                self._page.begin_task(label)
            self._running[id(claim)] = label

    def ended(self, claim: Claim, outcome: Outcome, seconds: float) -> None:
        with self._lock:
            del self._running[id(claim)]
            self._page.end_task()
            if self._running:
                self._page.begin_task(next(iter(self._running.values())))
            if outcome.key is None:
                self._board.record(claim.task, outcome.error is not None, seconds, claim.waited)
        self._log.ended(claim, outcome, seconds)

    def stopped(self, claim: Claim) -> None:
        """Nothing tells a job's processes from its neighbours' or the app's, but all end with the worker."""
        if not self.tainted and _has_offspring():
            logger.info(
                "Job %s (%s) may have left processes behind. Replacing its worker.", claim.id, claim.task
            )
            self._runtime.send({"op": "job-tainted"})
            self.tainted = True


def _has_offspring() -> bool:
    import psutil

    try:
        pids = psutil.pids()
    except OSError:
        return True
    for pid in pids:
        with suppress(OSError):
            if pid != os.getpid() and pid and os.getpgid(pid) == os.getpid():
                return True
    return False


def run(runtime: Runtime) -> None:
    order = runtime.order
    threads = order["threads"]
    if threads > 1:
        sleeping.make_interruptible()
    queue = load(order["app"])
    if "django.conf" in sys.modules:
        from prefork.jobs.django import look_after_connections

        look_after_connections(queue)
    job_checks.check_location(queue, order["directory"], order["store"])
    tasks = job_checks.choose_tasks(queue, order["tasks"], order["other_tasks"])

    reactor = Reactor()
    journal = Journal(system.anonymous_file("journal"), threads)
    board = system.anonymous_file("tasks", TaskBoard.size(tasks))
    reporter = Reporter(runtime, TaskBoard(board, tasks))
    kind = Runner if threads == 1 else ThreadedRunner
    runner = kind(queue, tasks, origin_of(order["master"]), journal, reporter, reactor)
    try:
        for hook in queue.hooks.start:
            runner.call(hook)
        facts = {"terms": _terms(queue, runner, threads, tasks), "location": queue.location, "tasks": tasks}
        if order["unproven"]:
            _check_store(runner)
        signal.signal(ALARM, runner.on_alarm)
        runtime.send({"op": "job-terms", **facts}, (os.dup(journal.fd), board))
        runtime.on("go", lambda _: reactor.stop())
        runtime.on("drain", lambda _: reactor.stop())
        runtime.catch_term()
        runtime.ready(reactor)
        reactor.run()
        runner.run(until=lambda: runtime.draining or reporter.tainted or bool(runtime.exit_code))
        for hook in reversed(queue.hooks.stop):
            try:
                runner.call(hook)
            except Exception:
                logger.exception("A stop hook has failed.")
    finally:
        runner.close()


def _terms(queue: Queue, runner: Runner, threads: int, tasks: list[str]) -> Terms:
    periodic = {name: each for name, task in queue.tasks.items() if (each := task.periodic())}
    worker, origin, lease, _ = runner.lease
    return Terms(
        queue.url,
        worker,
        origin,
        lease,
        queue.keep_for,
        queue.keep_at_most,
        threads,
        tasks,
        [*queue.tasks],
        periodic,
    )


def _check_store(runner: Runner) -> None:
    """A store that can never serve fails the start or the reload. One that is merely down is waited for."""
    try:
        runner.introduce()
    except StoreError as error:
        if isinstance(error, StoreUnfit):
            raise
