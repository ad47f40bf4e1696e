"""Noticing a queue inside an async app, and keeping it short. There is no I/O here, and no clock.

Requests that wait for the app's thread pool or connection pool cost its loop nothing, so the loop would take them
without end, and each would reach its turn only after its client had left. Such a queue has a sign that long polls
and slow requests lack: nearly all answers take about equally long, and that time keeps rising while ever more are
in hand. The lane then caps what it has in hand, and the rest wait in the master, which can see clients leave.

A cap that costs throughput is in the way of something else, so it is doubled, unless that only makes answers slower.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

_LEAST_ANSWERS = 4  # in a sample
_SLOWEST_RISE = 0.15  # seconds of waiting gained each second
_SURE_RISE = 0.25
_HEADROOM = 0.2  # the seconds of work that stay in the app's own queue
_CHECK = 1.0  # how often a cap is judged, at most
_UNUSED_FOR = 2.0


class _Sample(NamedTuple):
    time: float
    rate: float  # answers a second
    quick: float  # a fifth of the answers took no longer than this
    slow: float  # and a fifth no less than this
    in_hand: int


class InnerQueue:
    """`in_hand(age)` counts the requests that are unanswered after at least that long."""

    def __init__(self, in_hand: Callable[[float], int]) -> None:
        self.cap = math.inf
        self._in_hand = in_hand
        self._took: list[float] = []
        self._answers = 0
        self._began = 0.0  # the current sample
        self._rise: list[_Sample] = []  # the latest samples, each worse than the one before
        self._usual: deque[float] = deque(maxlen=20)  # how long the quick answers of recent samples took
        self._reached_at = 0.0
        self._rate = 0.0  # what the app should manage under the cap
        self._before_doubling: _Sample | None = None
        self._check = _CHECK

    def note_slow_answer(self, took: float) -> None:
        self._took.append(took)

    def note_cap_reached(self, now: float) -> None:
        self._reached_at = now

    def review(self, now: float, answers: int) -> None:
        """There have been this many answers since the last review, quick ones included."""
        self._answers += answers
        if self.cap < math.inf:
            if now - self._reached_at > _UNUSED_FOR:
                self.cap = math.inf
            elif now - self._began >= self._check:
                sample = self._take_sample(now)
                if self._before_doubling or self._reached_at > now - _CHECK / 4:
                    self._judge_cap(sample)
        elif self._answers >= _LEAST_ANSWERS:
            self._look_for_queue(self._take_sample(now))
        elif not self._answers:
            self._began = now

    def _take_sample(self, now: float) -> _Sample:
        took, answers = sorted(self._took), max(self._answers, len(self._took))
        quick, slow = (
            took[place] if (place := int(answers * share) - (answers - len(took))) >= 0 and took else 0.0
            for share in (0.2, 0.8)
        )
        sample = _Sample(now, answers / max(now - self._began, 1e-3), quick, slow, self._in_hand(0))
        self._took, self._answers, self._began = [], 0, now
        return sample

    def _look_for_queue(self, sample: _Sample) -> None:
        if not (self._rise and _is_worse(sample, self._rise[-1])):
            self._rise = []
        self._rise.append(sample)
        self._usual.append(sample.quick)
        first, *rest = self._rise
        if len(rest) >= 2 and sample.quick - first.quick >= _SURE_RISE:
            self._rate = sum(each.rate for each in rest) / len(rest)
            bystanders = self._in_hand(2 * sample.slow)  # long polls, and the like
            usual = max(min(self._usual), first.quick / 2)
            self.cap = bystanders + max(self._rate * (usual + _HEADROOM), _LEAST_ANSWERS)
            self._check = max(_CHECK, 2 * first.quick)
            self._reached_at, self._rise, self._before_doubling = sample.time, [], None

    def _judge_cap(self, sample: _Sample) -> None:
        before, self._before_doubling = self._before_doubling, None
        if before and sample.rate and sample.slow > 1.3 * before.slow > 0:  # Only the queue has grown.
            self.cap, self._rate = self.cap / 2, min(self._rate, sample.rate)
        elif sample.rate < 0.75 * self._rate:
            self.cap, self._before_doubling = self.cap * 2, sample


def _is_worse(sample: _Sample, last: _Sample) -> bool:
    elapsed = sample.time - last.time
    return (
        _SLOWEST_RISE * elapsed < sample.quick - last.quick < 2 * elapsed
        and sample.slow < 1.5 * sample.quick + elapsed
        and sample.in_hand > last.in_hand
    )
