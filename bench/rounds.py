"""Contestants take turns, so that a change in the machine's speed falls on all of them alike."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from bench.processes import BenchError

T = TypeVar("T")

Figures = dict[str, float]
"""One contestant's numbers, by column heading."""


OURS = "prefork"
"""The name of each of our own contestants begins with this."""

excused: dict[str, str] = {}
"""The peers that have failed during the current measurement, and why. The runner empties and reports it."""


@dataclass(frozen=True)
class Effort:
    seconds: float
    rounds: int
    only: tuple[str, ...] = ()
    """The names of the contestants that take part, if not all of them."""

    def pick(self, contestants: Mapping[str, T]) -> dict[str, T]:
        return {name: each for name, each in contestants.items() if not self.only or name in self.only}


@contextmanager
def excusing(name: str) -> Iterator[None]:
    """A peer's failure costs only its own figure. Ours ends the measurement."""
    try:
        yield
    except (BenchError, OSError) as error:
        if name.startswith(OURS):
            raise
        excused[name] = str(error) or repr(error)


def alternate(
    contestants: Mapping[str, T], rounds: int, measure: Callable[[T], Figures], worst: bool = False
) -> dict[str, Figures]:
    """Measure each contestant once a round, and return the median of each of its figures, or the highest."""
    taken: dict[str, list[Figures]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name in list(taken):
            runs = taken.pop(name)
            with excusing(name):
                taken[name] = [*runs, measure(contestants[name])]
    return {name: (_highest if worst else medians)(runs) for name, runs in taken.items()}


def _highest(runs: Sequence[Figures]) -> Figures:
    return {column: max(run[column] for run in runs) for column in runs[0]}


def medians(runs: Sequence[Figures]) -> Figures:
    """Errors are summed instead: a median would hide one bad run."""
    return {
        column: (sum if column == "errors" else statistics.median)([run[column] for run in runs])
        for column in runs[0]
    }


def percentile(values: Sequence[float], percent: float) -> float:
    """The smallest value that `percent` of them do not exceed."""
    return sorted(values)[max(math.ceil(len(values) * percent / 100) - 1, 0)]
