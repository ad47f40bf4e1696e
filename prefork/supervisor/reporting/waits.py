"""A stop or a reload that takes a while says what it is waiting for: in the log, and as the event "waiting"."""

from collections.abc import Iterator
from time import monotonic
from typing import Any

from prefork.log import logger
from prefork.process.reactor import Cancellable
from prefork.supervisor.records import Phase, WorkerRecord
from prefork.supervisor.reporting import status
from prefork.supervisor.reporting.view import View

_FIRST_ON_STOP = 0.5
_FIRST_ON_RELOAD = 1.0
_INTERVAL = 5.0
_MOST_NAMED = 4


class Waits:
    """Looks only while a stop or a reload is under way, and leaves a quick one without a word."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._supervisor = supervisor = view.supervisor
        self._timer: Cancellable | None = None
        supervisor.on("rereading", lambda: self._report_in(_FIRST_ON_RELOAD))
        supervisor.on("stop-requested", lambda: self._report_in(_FIRST_ON_STOP))
        supervisor.on("stopping", lambda: self._report_in(_FIRST_ON_STOP))

    def _report_in(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._supervisor.reactor.call_later(delay, self._report)

    def _report(self) -> None:
        if status.state(self._supervisor) not in ("stopping", "reloading"):
            return
        if causes := list(self._causes()):
            more = len(causes) - _MOST_NAMED
            news = f"Waiting for {'; '.join(causes[:_MOST_NAMED])}{f'; and {more} more' if more > 0 else ''}."
            logger.info("%s", news)
            self._supervisor.emit("waiting", news)
        self._report_in(_INTERVAL if causes else _FIRST_ON_STOP)

    def _causes(self) -> Iterator[str]:
        supervisor, policy = self._supervisor, self._supervisor.policy
        if supervisor.stop_delayed_by:
            yield supervisor.stop_delayed_by
            return
        if supervisor.rereading and not policy.stopping:
            yield "the settings to be read"
        if any(release.phase is Phase.STARTING for release in policy.releases):
            yield "the app to be imported" if supervisor.settings.preload else "a new interpreter to start"
        activity = {each["id"]: each for each in status.snapshot(self._view)["workers"]}
        for worker in policy.workers.values():
            who = f"{worker.name} (pid {worker.pid})"
            if worker.phase is Phase.STARTING:
                yield f"{who} to start"
            elif not worker.live and policy.stopping:
                yield f"{who} to {_last_work(worker, activity.get(worker.id, {}))}"
            elif not worker.live and worker.slot.pool in policy.full_pools:
                room = (
                    "make room in memory"
                    if supervisor.settings.max_surge is None
                    else "keep within --max-surge"
                )
                yield f"{who} to {_last_work(worker, activity.get(worker.id, {}))}, to {room}"


def _last_work(worker: WorkerRecord, activity: dict[str, Any]) -> str:
    if worker.phase is Phase.DYING:
        return "die"
    if activity.get("running"):
        work = f"finish {activity['running']}"
    elif count := activity.get("connections"):
        work = f"finish with {count} connection{'s' * (count != 1)}"
    else:
        work = "shut down"
    left = worker.deadline - monotonic()
    return work if left == float("inf") else f"{work} (at most {max(left, 1):.0f}s more)"
