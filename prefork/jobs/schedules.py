"""Periodic jobs.

The store has one plan for each periodic task: its timing, and its next tick by the store's clock. A
keeper that finds a tick due swaps the plan for the next and adds the job, in one step that fails if
another was first. So each tick fires once over all hosts. The next tick is always counted from now, so
any number that were missed make one run.
"""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from prefork.jobs.errors import InvalidJob
from prefork.jobs.model import Entry, Order, ScheduleRow, serial_of
from prefork.jobs.rules import Seconds, seconds
from prefork.jobs.stores.base import Store

UNIQUE = "schedule"
"""The unique key that keeps a task's periodic jobs from overlapping."""

FORGOTTEN_AFTER = 30 * 24 * 3600
"""Seconds for which a tick may be overdue before a keeper that lacks its task takes that for deleted."""


class Timing(NamedTuple):
    cron: str | None = None
    every: float | None = None
    timezone: str | None = None

    @classmethod
    def of(cls, cron: str | None, every: Seconds | None, timezone: object) -> "Timing | None":
        if cron is not None and every is not None:
            raise InvalidJob("Give either cron or every, not both.")
        if cron is None:
            if timezone is not None:
                raise InvalidJob("timezone goes with cron.")
            return None if every is None else cls(every=seconds("every", every, positive=True))
        timing = cls(str(cron), timezone=str(timezone or "UTC"))
        timing.after(0)
        return timing

    def after(self, now: float) -> float:
        """The first tick that is later than `now`."""
        if self.every:
            tick = (now // self.every + 1) * self.every
            return tick if tick > now else tick + self.every
        from zoneinfo import ZoneInfo

        from cronsim import CronSim, CronSimError

        try:
            zone = UTC if self.timezone == "UTC" else ZoneInfo(str(self.timezone))
        except (LookupError, ValueError, OSError):
            raise InvalidJob(
                f"timezone must be a name such as 'Europe/Paris', not {self.timezone!r}."
            ) from None
        try:
            # In the hour that is repeated in autumn, cronsim may name a time in its first pass.
            ticks = (tick.timestamp() for tick in CronSim(str(self.cron), datetime.fromtimestamp(now, zone)))
            return next(tick for tick in ticks if tick > now)
        except (CronSimError, StopIteration) as error:
            cause = str(error) or "It never comes"
            raise InvalidJob(f"cron must be like '0 3 * * *', not {self.cron!r}. {cause}.") from None


class Periodic(NamedTuple):
    """A periodic task, as a worker describes it to the keeper."""

    timing: Timing
    order: Order
    entry: Entry


class Schedule(NamedTuple):
    """A periodic task as the store has it. Times are Unix seconds."""

    task: str
    cron: str | None
    every: float | None
    timezone: str | None
    next_at: float
    last_at: float | None
    last_job: str | None

    @classmethod
    def of(cls, timer: ScheduleRow) -> "Schedule":
        plan, last = json.loads(timer.plan), timer.last_job
        last_at = serial_of(last) / 1e6 if last else None
        return cls(timer.task, plan["cron"], plan["every"], plan["timezone"], plan["next_at"], last_at, last)

    @property
    def timing(self) -> Timing:
        return Timing(self.cron, self.every, self.timezone)


def _plan(timing: Timing, now: float) -> str:
    return json.dumps({**timing._asdict(), "next_at": timing.after(now)})


def declare(store: Store, periodic: Mapping[str, Periodic], known: Iterable[str]) -> None:
    """Make the store's timings ours, and drop those of `known` tasks that are periodic no longer."""
    now, timers = store.timers()
    for timer in timers:
        if timer.task in periodic:
            if (timing := periodic[timer.task].timing) != Schedule.of(timer).timing:
                store.set_timer(timer.task, timer.plan, _plan(timing, now))
        elif timer.task in known or Schedule.of(timer).next_at < now - FORGOTTEN_AFTER:
            store.set_timer(timer.task, timer.plan, None)


def fire(store: Store, periodic: Mapping[str, Periodic]) -> float:
    """Enqueue what is due, and return the seconds until more is. The timings that were declared last hold."""
    now, timers = store.timers()
    by_task = {timer.task: timer for timer in timers}
    ticks = []
    for task, (timing, order, entry) in periodic.items():
        if (timer := by_task.get(task)) is None:
            store.set_timer(task, None, _plan(timing, now))
            ticks.append(timing.after(now))
        elif (schedule := Schedule.of(timer)).next_at <= now:
            store.set_timer(task, timer.plan, _plan(schedule.timing, now), (order, entry))
            ticks.append(schedule.timing.after(now))
        else:
            ticks.append(schedule.next_at)
    return min(ticks, default=math.inf) - now
