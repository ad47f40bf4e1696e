"""Contestants take turns, so that a change in the machine's speed falls on all of them alike."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

Figures = dict[str, float]
"""One contestant's numbers, by column heading."""


@dataclass(frozen=True)
class Effort:
    seconds: float
    rounds: int


def alternate(
    contestants: Mapping[str, T], rounds: int, measure: Callable[[T], Figures]
) -> dict[str, Figures]:
    """Measure each contestant once a round, and return the median of each of its figures."""
    taken: dict[str, list[Figures]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            taken[name].append(measure(contestant))
    return {name: medians(runs) for name, runs in taken.items()}


def medians(runs: Sequence[Figures]) -> Figures:
    """Errors are summed instead: a median would hide one bad run."""
    return {
        column: (sum if column == "errors" else statistics.median)([run[column] for run in runs])
        for column in runs[0]
    }


def percentile(values: Sequence[float], percent: float) -> float:
    """The smallest value that `percent` of them do not exceed."""
    return sorted(values)[max(math.ceil(len(values) * percent / 100) - 1, 0)]
