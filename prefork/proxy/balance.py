"""Choosing a backend: the less busy of two random ones. There is no I/O here, and time is passed in.

Busy means requests in flight, in whole multiples of its weight. That alone still sends a slow backend a request
whenever it has none, so one that is far slower than the best, time after time, carries a handicap until a trial
shows that it has recovered.
"""

import itertools
import math
import random
from collections.abc import Collection, Iterator, Sequence
from operator import itemgetter
from typing import Generic, TypeVar

FADING = 1 / 16  # the weight of the latest answer in a backend's pace

_SHUFFLES, _MOST_DRAWS = 16, 4096
_SLOW_FACTOR = 3
_NEVER_SLOW = 0.005
_STRIKES = 4
_FIRST_TRIAL, _LONGEST_TO_TRIAL = 1.0, 8.0


class Candidate:
    def __init__(self) -> None:
        self.load = 0  # requests in flight, plus the handicap
        self.weight = 1
        self.aside = False
        self.pace = 0.0  # the usual time until it begins to answer; 0 until it has
        self.strikes = 0  # slow answers in a row
        self.struck = 0.0
        self.handicap = 0
        self.trial = 0.0  # when the handicap lapses

    def set_handicap(self, handicap: int) -> None:
        handicap *= self.weight
        self.load += handicap - self.handicap
        self.handicap = handicap


C = TypeVar("C", bound=Candidate)


class Balancer(Generic[C]):
    def __init__(self, round_robin: bool = False) -> None:
        self.members: Sequence[C] = ()
        self.slow = _NEVER_SLOW  # an answer that takes longer is worth passing to `judge`
        self._round_robin = round_robin
        self._cycle: Iterator[tuple[C, C]] = iter(())
        self._pairs: Iterator[tuple[C, C]] = iter(())
        self._on_trial: list[tuple[C, C]] = []

    def arrange(self, members: Sequence[C]) -> None:
        """Call this when the members change, or one is set aside or returns."""
        self.members = members
        live = _usable(members)
        unit = math.gcd(*(each.weight for each in live))
        shares = {each: each.weight // unit for each in live}
        pairs: list[tuple[C, C]] = []
        if self._round_robin:
            turns = [((turn + 0.5) / share, each) for each, share in shares.items() for turn in range(share)]
            pairs += ((each, each) for _, each in sorted(turns, key=itemgetter(0)))
        elif live:
            # Drawn in advance, in rounds in which each comes first as often as its share: so ties, too, go by weight.
            draws = [each for each, share in shares.items() for _ in range(share)]
            for _ in range(max(1, min(_SHUFFLES, _MOST_DRAWS // len(draws)))):
                order = random.sample(live, len(live))
                rivals = dict(zip(order, order[1:] + order[:1], strict=True))
                pairs += ((each, rivals[each]) for each in random.sample(draws, len(draws)))
        self._cycle = itertools.cycle(pairs)
        self._on_trial = [pair for pair in self._on_trial if pair[0] in members]
        self._pairs = itertools.chain(self._take_trials(), self._cycle)

    def offer_trial(self, member: C) -> None:
        """Choose `member` once, soon, though it is set aside."""
        self._on_trial = [*{*self._on_trial, (member, member)}]
        self._pairs = itertools.chain(self._take_trials(), self._cycle)

    def _take_trials(self) -> Iterator[tuple[C, C]]:
        while self._on_trial:
            yield self._on_trial.pop()

    def choose(self) -> C:
        """There must be at least one member."""
        first, second = next(self._pairs)
        return first if first.load // first.weight <= second.load // second.weight else second

    def choose_another(self, tried: Collection[C]) -> C | None:
        others = _usable([each for each in self.members if each not in tried])
        return min(
            random.sample(others, min(2, len(others))), key=lambda each: each.load / each.weight, default=None
        )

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
