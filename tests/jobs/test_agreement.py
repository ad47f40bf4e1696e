"""The two stores, put through the same random steps, must end each one alike."""

import random
import re

import pytest

from prefork.jobs import Queue, rules
from prefork.jobs.model import Entry, Limit, Order
from tests.jobs.support import Hand

LIMITS = {"one": Limit(1), "keyed": Limit(1, keyed=True)}
TASKS = ["plain", *LIMITS]
POLICY = rules.AttemptPolicy(attempts=2, backoff=rules.Backoff.fixed(600)).encode()
ENDS = [
    *[lambda claim: rules.succeeded(claim, "1")] * 4,
    lambda claim: rules.failed(claim, "Boom"),
    lambda claim: rules.failed(claim, "Boom", final=True),
    lambda claim: rules.crashed(claim, "died"),
    lambda claim: rules.crashed(claim, "died", alone=False),
    lambda claim: rules.postponed(claim, 600),
    rules.returned,
]


class Walk:
    def __init__(self, url, seed):
        self.queue, self.dice = Queue(url), random.Random(seed)
        self.hand = Hand(self.queue)
        self.ids, self.claims = [], []

    def step(self):
        step = self.dice.choice(
            [
                self.add,
                self.add,
                self.claim,
                self.claim,
                self.end,
                self.end,
                self.change,
                self.tidy,
                self.pause,
            ]
        )
        return step.__name__, step()

    def some(self, most):
        return self.dice.sample(self.ids[-8:], min(len(self.ids), self.dice.randint(1, most)))

    def add(self):
        pick = self.dice.choice
        task = pick(TASKS)
        order = Order(
            task,
            POLICY,
            pick([0, 0, 1]),
            pick([0, 0, 0, 600]),
            expires_at=pick([None] * 6 + [5.0, 9e9]),
            after=pick([(), self.some(2)]),
        )
        entry = Entry("[[],{}]", pick([None, None, "u"]), pick("ab") if task == "keyed" else None)
        (record,) = self.queue.store.add(order, [entry])
        if record.id not in self.ids:
            self.ids.append(record.id)
        return self.ids.index(record.id)

    def claim(self):
        running = [claim.run for claim in self.claims]
        claims = self.hand.claim(self.dice.randint(1, 3), TASKS, LIMITS, TASKS, running)
        self.claims += claims
        return [self.ids.index(claim.id) for claim in claims]

    def end(self):
        self.dice.shuffle(self.claims)
        self.hand.settle(*(self.dice.choice(ENDS)(claim) for claim in self.claims[:2]))
        del self.claims[:2]

    def change(self):
        action, ids = self.dice.choice(["retry"] * 4 + ["cancel", "remove"]), self.some(4)
        return action, [self.ids.index(each) for each in ids], self.queue.apply(action, ids)

    def tidy(self):
        for _ in range(self.dice.choice([0, 0, 3])):
            self.queue.store.tidy(0, 1)

    def pause(self):
        self.queue.store.set_paused(self.dice.choice(TASKS), self.dice.random() < 0.2)

    def picture(self):
        found = self.queue.get_many(self.ids)
        jobs = {
            number: (
                job.state,
                job.attempts,
                job.run_at is None,
                re.sub("Job .*", "Let down", job.error or ""),
            )
            for number, job in enumerate(map(found.get, self.ids))
            if job
        }
        for job in found.values():
            if job.state == "queued":
                assert all(
                    each in found and found[each].state == "complete"
                    for each in self.queue.store.after(job.id)
                )
        return jobs, sorted(self.queue.store.counts())


@pytest.mark.parametrize("seed", range(8))
def test_both_stores_agree_and_no_job_is_queued_ahead_of_those_it_comes_after(shared_redis, seed):
    sqlite, redis = Walk("inline://", seed), Walk(shared_redis.fresh_url(), seed)
    for _ in range(120):
        step = sqlite.step()
        assert step == redis.step()
        assert sqlite.picture() == redis.picture(), step
