"""Watching the scoreboards for workers that have hung, or are due for recycling.

A lane that is silent for --timeout has its stack logged and its clients answered with 503, and its worker is
replaced. The old worker is then asked to interrupt the lane (`worker.hangs`), and is killed only if that fails.
"""

import re
from collections.abc import Mapping
from functools import partial
from time import monotonic

from prefork.lending.desk import Desk
from prefork.log import logger
from prefork.process import system
from prefork.process.scoreboard import AWAITS, FINISHED, STUCK_SINCE, THREAD
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.records import Phase
from prefork.supervisor.templates import Template

_TICK = 0.25
_QUICK_TICK = 0.02  # while requests are coming, so that --max-requests is not overshot by much
_MEMORY_INTERVAL = 1.0
_TIME_TO_DUMP = 0.05
_TIME_TO_UNWIND = 3.0
_SUSPICIOUS = 1 / 3  # of --timeout: a loop that is silent for so long is asked whether it is making progress
_WAITING = re.compile(
    r'\n  File "[^\n]*/prefork/process/(reactor|poller)\.py", line \d+ in (dispatch|poll)\n'
).match


class Watchdog:
    def __init__(self, supervisor: Supervisor, desks: Mapping[str, Desk]) -> None:
        self._supervisor = supervisor
        self._desks = desks
        self._hung: dict[int, dict[int, float]] = {}  # by worker and lane: when it was found
        self._ticked = self._weighed = monotonic()
        self._handled, self._quick_until = 0, 0.0
        supervisor.on("exit", lambda child, _status: self._hung.pop(child.id, None))
        supervisor.reactor.call_later(_TICK, self._tick)

    def _tick(self) -> None:
        supervisor, now = self._supervisor, monotonic()
        # If the master was suspended, the workers probably were too, and need a moment to show life.
        late = now - self._ticked > 1 or now - supervisor.resumed_at < 1
        if weigh := now - self._weighed >= _MEMORY_INTERVAL:
            self._weighed = now
        supervisor.check_orphans()
        for template in supervisor.templates.values():
            self._check_loading(template, now)
        for child in list(supervisor.children.values()):
            record = child.record
            if (
                record.was_ready
                and record.slot.pool in self._desks
                and record.phase is not Phase.DYING
                and not late
            ):
                self._check_lanes(child, now)
            if record.phase is Phase.STARTING and self._is_nearly_late(record.deadline, now):
                child.signal(system.DUMP_SIGNAL)  # The stack becomes its last words.
            if record.phase is Phase.READY and not (record.cause or record.pool.auxiliary):
                self._check_wear(child, now, weigh)
        self._ticked = now
        supervisor.reactor.call_later(self._next_interval(now), self._tick)

    def _next_interval(self, now: float) -> float:
        if self._supervisor.settings.max_requests:
            handled = sum(each.board.handled for each in self._supervisor.children.values())
            if handled != self._handled:
                self._handled, self._quick_until = handled, now + _TICK
        return _QUICK_TICK if now < self._quick_until else _TICK

    def _is_nearly_late(self, deadline: float, now: float) -> bool:
        """True at one tick, the last that is sure to leave time for a stack dump."""
        return self._ticked < deadline - _TICK - 2 * _TIME_TO_DUMP <= now

    def _check_loading(self, template: Template, now: float) -> None:
        def report() -> None:
            if stacks := template.stacks():
                logger.warning("The app is still loading, and --boot-timeout is nearly over.\n%s", stacks)

        if self._is_nearly_late(template.release.deadline, now):
            template.ask_for_stacks()
            self._supervisor.reactor.call_later(_TIME_TO_DUMP, report)

    def _check_lanes(self, child: Child, now: float) -> None:
        if not (timeout := child.record.release.settings.timeout):
            return
        pages = enumerate(child.board.lanes)
        working = {lane: page for lane, page in pages if page.counts[THREAD] and not page.counts[FINISHED]}
        silences = {lane: now - page.last_alive for lane, page in working.items()}
        hung = {lane for lane, silence in silences.items() if silence > timeout}
        known = {lane: found for lane, found in self._hung.get(child.id, {}).items() if lane in hung}
        self._hung[child.id] = dict.fromkeys(hung, now) | known
        if new := sorted(hung - known.keys()):
            child.signal(system.DUMP_SIGNAL)
            self._supervisor.reactor.call_later(
                _TIME_TO_DUMP, partial(self._condemn, child, new, now - timeout)
            )
        elif hung and hung == working.keys() and now - max(known.values()) > _TIME_TO_UNWIND:
            self._supervisor.policy.evict(child.record, now, "timeout", kill=True)
        elif hung or any(working[i].counts[AWAITS] and silences[i] > _SUSPICIOUS * timeout for i in working):
            child.signal(system.HANG_SIGNAL)

    def _condemn(self, child: Child, lanes: list[int], silent_since: float) -> None:
        """Threads that are not hung get to finish their requests."""
        if child.id not in self._supervisor.children:
            return
        record, stacks = child.record, child.stacks()
        stuck = f"{record.name.capitalize()} (pid {child.pid}) has been stuck"
        stuck += f" for {record.release.settings.timeout:g}s (--timeout)"
        by_lane = [_stack_of(page.counts[THREAD], stacks) for page in child.board.lanes]
        # A lane that is waiting for events is not hung itself: some other thread has the GIL.
        if all(map(_WAITING, by_lane)) and record.cause != "timeout":
            logger.error("%s outside any request. Replacing it. Its threads:\n%s", stuck, stacks)
        for lane in lanes:
            if not _WAITING(stack := by_lane[lane]):
                label = child.board.lanes[lane].label or "no request"
                logger.error(
                    "%s in %s. Replacing it.%s",
                    stuck,
                    label,
                    stack and f" Its stack, innermost first:{stack}",
                )
            for desk in self._desks.values():
                desk.give_up_on(child.id, lane)
        self._supervisor.policy.evict(record, monotonic(), "timeout", kill=False)
        # Only now, or the app's 500 for the interruption could overtake the 503.
        child.board.orders[STUCK_SINCE] = silent_since
        child.signal(system.HANG_SIGNAL)

    def _check_wear(self, child: Child, now: float, weigh: bool) -> None:
        record, settings = child.record, child.record.release.settings
        if settings.max_requests and child.board.handled >= settings.max_requests:
            cause, why = "requests", f"it has reached --max-requests, {settings.max_requests}"
        elif settings.max_age and now - record.born >= settings.max_age:
            cause, why = "age", f"it has reached --max-age, {settings.max_age:g}s"
        elif settings.max_memory and weigh and (used := _weight_over(settings.max_memory, child)):
            cause, why = "memory", f"its private memory, {used >> 20}M, is over --max-memory"
        else:
            return
        logger.info("Recycling %s (pid %s): %s.", record.name, child.pid, why)
        self._supervisor.policy.recycle(record, cause)


def _stack_of(thread: int, stacks: str) -> str:
    found = re.search(rf"hread 0x0*{thread:x}\b[^\n]*((?:\n  .*)*)", stacks)
    return found[1] if found else ""


def _weight_over(limit: int, child: Child) -> int:
    """Private memory, if it is over `limit`. Counting it is slow, and needless while all its memory is under."""
    if system.resident_memory(child.pid) > limit and (used := system.private_memory(child.pid)) > limit:
        return used
    return 0
