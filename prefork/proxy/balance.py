"""Choosing a backend: the less busy of two random ones. There is no I/O here, and time is passed in.

Busy means requests in flight. That alone still sends a slow backend a request whenever it has none, so one that
is far slower than the best, time after time, carries a handicap until a trial shows that it has recovered.
"""

import itertools
import math
import random
from collections.abc import Collection, Iterator, Sequence
from typing import Generic, TypeVar

FADING = 1 / 16  # the weight of the latest answer in a backend's pace

_SHUFFLES = 16
_SLOW_FACTOR = 3
_NEVER_SLOW = 0.005
_STRIKES = 4
_FIRST_TRIAL, _LONGEST_TO_TRIAL = 1.0, 8.0


class Candidate:
    def __init__(self) -> None:
        self.load = 0  # requests in flight, plus the handicap
        self.aside = False
        self.pace = 0.0  # the usual time until it begins to answer; 0 until it has
        self.strikes = 0  # slow answers in a row
        self.struck = 0.0
        self.handicap = 0
        self.trial = 0.0  # when the handicap lapses

    def set_handicap(self, handicap: int) -> None:
        self.load += handicap - self.handicap
        self.handicap = handicap


C = TypeVar("C", bound=Candidate)


class Balancer(Generic[C]):
    def __init__(self, round_robin: bool = False) -> None:
        self.members: Sequence[C] = ()
        self.slow = _NEVER_SLOW  # an answer that takes longer is worth passing to `judge`
        self._round_robin = round_robin
        self._pairs: Iterator[tuple[C, C]] = iter(())

    def arrange(self, members: Sequence[C]) -> None:
        """Call this when the members change, or one is set aside or returns."""
        self.members = members
        live = _usable(members)
        if self._round_robin:
            self._pairs = itertools.cycle(zip(live, live, strict=True))
            return
        # Drawn in advance, in rounds in which each comes first once: so ties, too, are shared equally.
        pairs: list[tuple[C, C]] = []
        for _ in range(_SHUFFLES):
            order = random.sample(live, len(live))
            pairs += zip(order, order[1:] + order[:1], strict=True)
        self._pairs = itertools.cycle(pairs)

    def choose(self) -> C:
        """There must be at least one member."""
        first, second = next(self._pairs)
        return first if first.load <= second.load else second

    def choose_another(self, tried: Collection[C]) -> C | None:
        others = _usable([each for each in self.members if each not in tried])
        return min(random.sample(others, min(2, len(others))), key=lambda each: each.load, default=None)

    def judge(self, member: C, took: float, now: float) -> None:
        """Note an answer that took longer than `slow`, or that came from a member with strikes."""
        best = min((each.pace for each in self.members if each.pace and not each.aside), default=math.inf)
        self.slow = max(_SLOW_FACTOR * best, _NEVER_SLOW)
        if took <= self.slow or self._round_robin:
            member.strikes = 0
            member.set_handicap(0)
        elif now - took >= member.struck:  # Requests that were held up together count once.
            member.strikes += 1
            member.struck = now
            if (excess := member.strikes - _STRIKES) >= 0:
                member.set_handicap(int(_SLOW_FACTOR * took / self.slow))
                member.trial = now + min(_FIRST_TRIAL * (1 + excess), _LONGEST_TO_TRIAL)

    def review(self, now: float) -> None:
        """Call this a few times a second."""
        self.slow = _NEVER_SLOW
        for member in self.members:
            if member.handicap and now >= member.trial:
                member.set_handicap(0)


def _usable(members: Sequence[C]) -> list[C]:
    """If all are set aside, all are tried: there is nothing to lose, and one may be back."""
    return [each for each in members if not each.aside] or list(members)
