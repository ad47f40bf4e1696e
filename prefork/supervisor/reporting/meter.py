"""What workers are doing now, and how hard they have worked lately. It reads their scoreboards, and asks nothing."""

from collections import deque
from itertools import accumulate
from time import monotonic
from typing import NamedTuple

from prefork.lending.table import ANSWERING, DIRTY
from prefork.process import system
from prefork.process.scoreboard import AWAITS, BEAT, BOUNDS, BUSY_SINCE, PULSE, SPENT, LanePage
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor

_INTERVAL = 1.0
_LATENCY_WINDOW = 10  # intervals


class Pace(NamedTuple):
    rate: float  # requests or jobs a second
    load: float  # from 0 to 1
    cpu: float  # cores


class _Sample(NamedTuple):
    time: float
    handled: int
    busy: float
    cpu: float


def busy_since(page: LanePage) -> float:
    """When the request or job that `page.label` names began; 0 if the lane has none in hand."""
    table = page.table()
    return page.times[BEAT] if DIRTY in table or ANSWERING in table else page.times[BUSY_SINCE]


def _seconds_busy(page: LanePage, now: float) -> float:
    if page.counts[AWAITS]:  # An event loop is busy only while it uses the CPU, or is blocked.
        return max(now - page.times[PULSE], 0)
    return page.times[SPENT] + now - (busy_since(page) or now)


def _sample(child: Child) -> _Sample:
    now, lanes = monotonic(), child.board.lanes
    busy = sum(_seconds_busy(page, now) for page in lanes) / len(lanes)
    return _Sample(now, child.board.handled, busy, system.cpu_seconds(child.pid))


class Meter:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._samples: dict[Child, deque[_Sample]] = {}
        self._counted: dict[LanePage, list[int]] = {}  # latency buckets, as of the last tick
        self._latencies: deque[list[list[int]]] = deque(
            [[]], _LATENCY_WINDOW
        )  # their growth in each interval
        supervisor.on("ready", self._on_ready)
        supervisor.on("exit", self._on_exit)
        supervisor.reactor.call_later(_INTERVAL, self._tick)

    def pace(self, child: Child) -> Pace:
        """Over the last one to two seconds."""
        if child not in self._samples:
            return Pace(0, 0, 0)
        seconds, handled, busy, cpu = (
            max(new - old, 0) for new, old in zip(_sample(child), self._samples[child][0], strict=True)
        )
        seconds = max(seconds, _INTERVAL / 4)
        return Pace(handled / seconds, min(max(busy, cpu) / seconds, 1), cpu / seconds)

    def latency(self, share: float) -> float | None:
        """The time within which `share` of the last ten seconds' requests ended, estimated within its bucket."""
        self._count_latencies(list(self._counted))
        growths = (growth for interval in self._latencies for growth in interval)
        return quantile([sum(column) for column in zip(*growths, strict=True)], share)

    def _on_ready(self, child: Child) -> None:
        self._samples[child] = deque([_sample(child)], 2)
        if child.record.slot.pool == "http":
            self._counted |= {page: [0] * len(page.latency) for page in child.board.lanes}

    def _on_exit(self, child: Child, _status: object) -> None:
        self._samples.pop(child, None)
        self._count_latencies(pages := [page for page in child.board.lanes if page in self._counted])
        for page in pages:
            del self._counted[page]

    def _count_latencies(self, pages: list[LanePage]) -> None:
        for page in pages:
            before, after = self._counted[page], page.latency.tolist()
            if after != before:
                self._counted[page] = after
                self._latencies[-1].append([new - old for new, old in zip(after, before, strict=True)])

    def _tick(self) -> None:
        for child, samples in self._samples.items():
            samples.append(_sample(child))
        self._count_latencies(list(self._counted))
        self._latencies.append([])
        self._supervisor.reactor.call_later(_INTERVAL, self._tick)


def quantile(counts: list[int], share: float) -> float | None:
    """`counts` are for the buckets of BOUNDS. As in Prometheus, the open bucket counts as its lower bound."""
    rank = share * sum(counts)
    edges = (0, *BOUNDS, BOUNDS[-1])
    for index, reached in enumerate(accumulate(counts)):
        if reached >= rank > 0:
            return edges[index + 1] - (edges[index + 1] - edges[index]) * (reached - rank) / counts[index]
    return None
