"""Shared memory in which a job worker counts each task's runs. It outlives the worker, so no count is lost."""

import mmap
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0)
"""Upper bounds, in seconds, of the histograms' buckets. One more bucket takes the rest."""

# A task's cells. Each histogram is its buckets, and then the sum of its seconds.
RUNS, FAILURES, _DURATION = range(3)
_SUM = len(BOUNDS) + 1
_WAIT = _DURATION + _SUM + 1
CELLS = _WAIT + _SUM + 1


class Spread(NamedTuple):
    counts: list[int]
    seconds: float


class TaskBoard:
    """One thread at a time may record."""

    def __init__(self, fd: int, tasks: Sequence[str]) -> None:
        cells = memoryview(mmap.mmap(fd, self.size(tasks))).cast("d")
        self.rows = {task: cells[n * CELLS : (n + 1) * CELLS] for n, task in enumerate(tasks)}

    @staticmethod
    def size(tasks: Sequence[str]) -> int:
        return 8 * CELLS * max(1, len(tasks))

    def record(self, task: str, failed: bool, seconds: float, waited: float) -> None:
        row = self.rows[task]
        row[RUNS] += 1
        if failed:
            row[FAILURES] += 1
        row[_DURATION + bisect_left(BOUNDS, seconds)] += 1
        row[_DURATION + _SUM] += seconds
        row[_WAIT + bisect_left(BOUNDS, waited)] += 1
        row[_WAIT + _SUM] += waited if waited > 0 else 0


def durations(row: Sequence[float]) -> Spread:
    return Spread([int(n) for n in row[_DURATION : _DURATION + _SUM]], row[_DURATION + _SUM])


def waits(row: Sequence[float]) -> Spread:
    return Spread([int(n) for n in row[_WAIT : _WAIT + _SUM]], row[_WAIT + _SUM])
