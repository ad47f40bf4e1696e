"""A server's traffic over time, kept by the master so that it is there when somebody first looks.

Each period keeps a fixed number of readings of the totals, and a step is the difference between two. So
memory is bounded, no request is counted twice or missed, and a long step's quantiles are as true as a short one's.
"""

from collections import Counter, deque
from dataclasses import dataclass
from itertools import pairwise
from time import monotonic, time
from typing import Any, NamedTuple

from prefork.lending.refusals import Cause
from prefork.supervisor.reporting.meter import quantile
from prefork.supervisor.reporting.view import View

_STEPS = {300: 5, 3600: 60, 86400: 1200}  # by period, in seconds
_LOOK = 0.5  # seconds between looks at the queue


class Reading(NamedTuple):
    """The totals since the server started. `at` is a monotonic time."""

    at: float
    requests: int
    errors: int
    refusals: Counter[Cause]
    latency: list[int]
    queue_time: list[int]


@dataclass
class _Step:
    first: Reading
    longest_queue: int = 0


class Period:
    """The last `span` seconds, in steps of `width`. The last step is not over yet."""

    def __init__(self, span: int, width: int, first: Reading) -> None:
        self.width = width
        self._steps = deque([_Step(first)], span // width)

    def is_due(self, now: float) -> bool:
        return now // self.width > self._steps[-1].first.at // self.width

    def begin_step(self, reading: Reading) -> None:
        self._steps.append(_Step(reading))

    def note_queue(self, length: int) -> None:
        step = self._steps[-1]
        step.longest_queue = max(step.longest_queue, length)

    def describe(self, now: Reading, wall_clock: float) -> list[dict[str, Any]]:
        return [
            {
                "time": round(wall_clock - (now.at - step.first.at), 3),
                "queue": step.longest_queue,
                **_between(step.first, following.first),
            }
            for step, following in pairwise([*self._steps, _Step(now)])
        ]


def _between(old: Reading, new: Reading) -> dict[str, Any]:
    latency, waits = _growth(old.latency, new.latency), _growth(old.queue_time, new.queue_time)
    return {
        "seconds": round(new.at - old.at, 3),
        "requests": new.requests - old.requests,
        "errors": new.errors - old.errors,
        "refusals": {cause.name.lower(): n for cause, n in (new.refusals - old.refusals).items()},
        "p50": quantile(latency, 0.5),
        "p99": quantile(latency, 0.99),
        "wait_p99": quantile(waits, 0.99),
    }


def _growth(old: list[int], new: list[int]) -> list[int]:
    return [after - before for before, after in zip(old, new, strict=True)]


class History:
    """A master that serves no HTTP has none, and sets no timer."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._desk = view.desks.get("http")
        first = self._read()
        self._periods = {span: Period(span, width, first) for span, width in _STEPS.items()}
        self._look()

    def report(self, span: int) -> dict[str, Any]:
        """The shortest period that covers `span` seconds, or else the longest."""
        period = self._periods[min((each for each in _STEPS if each >= span), default=max(_STEPS))]
        return {"step": period.width, "steps": period.describe(self._read(), time()) if self._desk else []}

    def _look(self) -> None:
        if not self._desk:
            return
        if due := [period for period in self._periods.values() if period.is_due(monotonic())]:
            reading = self._read()
            for period in due:
                period.begin_step(reading)
        for period in self._periods.values():
            period.note_queue(len(self._desk.queue))
        self._view.supervisor.reactor.call_later(_LOOK, self._look)

    def _read(self) -> Reading:
        counts = self._view.totals.read()
        by_master = self._desk.refused if self._desk else Counter[Cause]()
        return Reading(
            monotonic(),
            counts.statuses.total() + by_master.total(),
            sum(n for status, n in counts.statuses.items() if status >= 500) + by_master.total(),
            counts.refusals + by_master,
            counts.latency.counts,
            counts.queue_time.counts,
        )
