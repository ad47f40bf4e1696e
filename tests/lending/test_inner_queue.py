"""An async app's own queue, on a fake clock."""

import heapq
import math
import random

import pytest

from prefork.lending.inner_queue import InnerQueue

STEP = 0.01


def run(seconds, rate, duration, threads=lambda now: math.inf, seed=1):
    """Each request needs a thread for `duration(rng, now)`. Returns when each ended, how long it took, and the caps."""
    rng, now, due, outside = random.Random(seed), 0.0, 0.0, 0
    queued, running, answers, caps, reported = [], [], [], [], 0

    def in_hand(age):
        return sum(now - since >= age for since in (*queued, *(since for _, since in running)))

    inner = InnerQueue(in_hand)
    for step in range(round(seconds / STEP)):
        now += STEP
        while due < now:
            outside, due = outside + 1, due + rng.expovariate(rate)
        while running and running[0][0] <= now:
            answers.append((now, took := now - heapq.heappop(running)[1]))
            inner.note_slow_answer(took)
        while outside and len(queued) + len(running) < inner.cap:
            outside -= 1
            queued.append(now)
        if outside:
            inner.note_cap_reached(now)
        while queued and len(running) < threads(now):
            heapq.heappush(running, (now + duration(rng, now), queued.pop(0)))
        if not step % 25:
            inner.review(now, len(answers) - reported)
            reported = len(answers)
            caps.append(inner.cap)
    return answers, caps


@pytest.mark.parametrize("factor", [1.5, 5])
@pytest.mark.parametrize("usual", [0.1, 0.4])
def test_a_pool_that_is_overloaded_keeps_its_rate_and_a_short_queue(factor, usual):
    capacity = 40 / usual
    answers, _ = run(20, capacity * factor, lambda rng, _: usual * rng.uniform(0.8, 1.2), lambda _: 40)
    late = [took for ended, took in answers if ended > 10]
    assert len(late) > 0.9 * capacity * 10
    assert max(late) < 1.2 * usual + 0.5


@pytest.mark.parametrize("rate", [20, 300])
@pytest.mark.parametrize(
    "duration",
    [lambda rng, _: 3, lambda rng, _: rng.uniform(0, 10), lambda rng, _: rng.expovariate(1),
     lambda rng, _: rng.choice([0.01, 1e9]), lambda rng, now: 0.05 if now < 5 else 2],
    ids=["all slow", "uniform", "exponential", "one endpoint hangs", "the database slows"],
)  # fmt: skip
def test_requests_that_wait_side_by_side_are_never_capped(rate, duration):
    assert set(run(15, rate, duration)[1]) == {math.inf}


def test_a_cap_gives_way_when_the_work_changes():
    def duration(_, now):
        return 0.1 if now < 5 else 1e9

    _, caps = run(25, 600, duration, lambda now: 40 if now < 5 else math.inf)
    assert caps[16] < 200 and caps[-1] > 600 * 20
