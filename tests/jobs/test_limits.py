"""Which job is next, on both stores: workers' tasks, limits, keys, expiry and unique keys."""

import os
import threading
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from prefork.jobs import InvalidJob, Queue, rules
from prefork.jobs.context import RunningJob, running
from prefork.jobs.model import Limit
from tests.jobs.support import Hand
from tests.support import until


def define(queue, **options):
    @queue.task(**options)
    def sync(account, full=False):
        pass

    return sync


def claim_all(hand, task, running=()):
    return hand.claim(100, ["sync", "other"], {"sync": task.queue.definitions["sync"].limit}, running=running)


def test_a_worker_is_given_only_its_own_tasks_and_the_rest_are_shown_to_lack_one(queue, hand):
    new, old = queue.enqueue("new"), queue.enqueue("old")
    queue.store.renew([hand.lease._replace(tasks=["old"])])
    assert queue.waiting_for(old)[old.id].reason == "turn"
    assert [claim.id for claim in hand.claim(9, ["new", "old"], tasks=["old"])] == [old.id]
    assert (queue.live_tasks(), queue.stats()["no_worker"]) == ({"old": 1}, {"new": 1})
    assert queue.waiting_for(new)[new.id].reason == "worker"


def test_an_enqueue_wakes_a_worker_of_every_crew(queue, url, monkeypatch):
    for module in ("sqlite", "redis"):
        monkeypatch.setattr(f"prefork.jobs.stores.{module}.store.POLL", 3600)
    reader, writer = os.pipe()
    hands = {task: Hand(Queue(url), task) for task in "ab"}
    sleepers = [
        threading.Thread(target=each.store.wait, args=(3600, reader), daemon=True) for each in hands.values()
    ]
    for task, hand in hands.items():
        hand.claim(tasks=[task])
    for sleeper in sleepers:
        sleeper.start()
    queue.enqueue("b")
    until(lambda: not any(sleeper.is_alive() for sleeper in sleepers))
    os.close(reader)
    os.close(writer)


def test_a_rate_spaces_starts_over_all_workers_and_lets_other_tasks_by(queue):
    sync = define(queue, rate="20/s")
    jobs, other = sync.enqueue_many((n,) for n in range(5)), queue.enqueue("other")
    hands = [Hand(queue, name) for name in "ab"]
    assert [claim.id for claim in claim_all(hands[0], sync)] == [jobs[0].id, other.id]
    assert 0 < hands[0].batch.next_due <= 0.051
    until(lambda: [claim_all(hand, sync) for hand in hands] and not queue.counts()["queued"])
    starts = [job.refresh().started_at for job in jobs]
    assert starts[-1] - starts[0] >= 4 * 0.051 - 0.0201
    assert all(later - earlier > 0.03 for earlier, later in pairwise(starts))


def test_a_rate_counts_for_each_key_and_a_held_job_says_so(queue, hand):
    sync = define(queue, rate="1/h", key="account")
    a1, a2, b1 = sync.enqueue("a"), sync.enqueue(account="a"), sync.enqueue("b")
    queue.store.renew([hand.lease._replace(tasks=["sync"])])
    assert [claim.id for claim in claim_all(hand, sync)] == [a1.id, b1.id]
    assert queue.waiting_for(a2)[a2.id][:2] == ("limit", 'its limit of 1/h for account "a"')
    sync.enqueue("b")
    assert a2.cancel() and claim_all(hand, sync) == []


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.tuples(st.sampled_from(["add", "add", "claim", "end", "cancel"]), st.integers(0, 5)), max_size=30
    )
)
def test_under_a_keyed_limit_a_claim_takes_exactly_the_jobs_that_may_run_in_order(url, steps):
    queue = Queue(f"{url}{os.urandom(4).hex()}")
    sync, hand = define(queue, concurrency=2, key="account"), Hand(queue)
    waiting, active = [], []
    for step, n in [*steps, ("claim", 0)]:
        if step == "add":
            waiting.append(sync.options(priority=n % 2).enqueue(n % 3))
        elif step == "cancel" and waiting:
            assert waiting.pop(n % len(waiting)).cancel()
        elif step == "end" and active:
            hand.settle(rules.succeeded(active.pop(n % len(active)), "null"))
        elif step == "claim":
            keys, expected = [claim.key for claim in active], []
            for job in sorted(waiting, key=lambda job: (job.priority, job.id)):
                if keys.count(job.key) < 2:
                    keys.append(job.key)
                    expected.append(job.id)
            claims = claim_all(hand, sync, [claim.run for claim in active])
            assert [claim.id for claim in claims] == expected
            active += claims
            waiting = [job for job in waiting if job.id not in expected]
    queue.close()


def test_one_worker_may_fill_a_limit_and_keeps_a_place_while_it_says_it_is_running(queue, hand):
    queue.named("sync").enqueue_many([()] * 4)
    limits = {"sync": Limit(2)}
    first, second = hand.claim(9, ["sync"], limits)
    queue.cancel(first.id)
    assert hand.claim(9, ["sync"], limits, running=[first.run, second.run]) == []
    assert len(hand.claim(9, ["sync"], limits, running=[second.run])) == 1


def test_a_job_expires_only_while_it_waits_and_a_retry_lifts_that(queue, mail, hand):
    began = mail.options(expires=1, attempts=2, backoff=0).enqueue()
    claim = hand.one()
    queued, delayed = mail.options(expires=1).enqueue(), mail.options(expires=1, delay=600).enqueue()
    until(lambda: queue.store.tidy(3600, 99) or delayed.refresh().done)
    assert (queued.refresh().state, queued.error[:7], began.refresh().state) == (
        "failed",
        "Expired",
        "active",
    )
    hand.settle(rules.failed(claim, "Boom"))
    assert (hand.one(), began.refresh().state) == (None, "failed")
    assert queued.retry() and hand.one().id == queued.id


SPELLINGS = [
    ((1,), {}),
    ((1, False), {}),
    ((1,), {"full": False}),
    ((), {"account": 1}),
    ((), {"full": False, "account": 1}),
]


def test_a_unique_call_is_one_job_however_it_is_spelled_and_whoever_makes_it(queue, url):
    sync = define(queue, unique=True)
    makers = (sync, queue.named("sync"), Queue(url).named("sync"))
    assert len({maker.enqueue(*args, **kwargs).id for maker in makers for args, kwargs in SPELLINGS}) == 1
    assert len({sync.enqueue(1), sync.enqueue(1, True), sync.enqueue(1, 0), sync.enqueue(2)}) == 4


@pytest.mark.parametrize(("args", "kwargs"), SPELLINGS)
def test_that_holds_too_if_a_producer_without_the_code_comes_first(queue, url, args, kwargs):
    first = Queue(url).named("sync").options(unique=True).enqueue(*args, **kwargs)
    assert define(queue, unique=True).enqueue(1) == first


def test_a_unique_job_hands_its_key_on_to_the_successor_that_it_enqueues(queue, hand):
    sync = define(queue, unique=True)
    job, claim = sync.enqueue(1), hand.one()
    token = running.set(RunningJob(queue, claim))
    successor, again = sync.options(delay=60).enqueue(1), sync.enqueue(1)
    running.reset(token)
    hand.settle(rules.succeeded(claim, "null"))
    assert job != successor == again == sync.enqueue(1)
    assert successor.state == "delayed"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rate": "20"}, "rate must be like"),
        ({"rate": "0/s"}, "rate must be like"),
        ({"key": "account"}, "give one of those"),
        ({"key": "acount", "concurrency": 1}, "must name a parameter"),
        ({"retry_on": "TimeoutError"}, "exception's class"),
        ({"every": 5}, "periodic task's arguments"),
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "* * * * *", "timezone": "Paris"}, "timezone must be"),
        ({"cron": "* * * * *", "every": 1}, "not both"),
        ({"after": ["nonsense"]}, "jobs or their ids"),
        ({"max_retries": 1}, "not an option"),
    ],
)
def test_a_bad_option_of_a_task_is_refused_where_it_is_defined(options, cause):
    with pytest.raises(InvalidJob, match=cause):
        define(Queue("inline://"), **options)


def test_a_rate_that_is_raised_does_not_wait_out_the_old_one(mail, hand):
    mail.enqueue_many([()] * 3)
    assert hand.one(mail=Limit(interval=3600))
    assert hand.one(mail=Limit(interval=60))
    assert hand.one(mail=Limit(interval=60)) is None
    assert hand.batch.next_due == pytest.approx(60, abs=10)
