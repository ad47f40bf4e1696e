"""Jobs that come after others, on both stores."""

import pytest

from prefork.jobs import rules
from prefork.jobs.stores.base import CHUNK


@pytest.fixture
def total(queue):
    return queue.named("total")


def test_a_join_waits_for_all_and_says_for_which(queue, mail, total, hand):
    parts = mail.enqueue_many([()] * 3)
    hand.complete()
    join = total.options(after=parts[::-1], priority="high").enqueue()
    waiting = queue.waiting_for(join)[join.id]
    assert (join.state, waiting) == (
        "delayed",
        ("jobs", "2 of the 3 jobs before it", (parts[1].id, parts[2].id)),
    )
    assert not join.retry()
    second, third = hand.one(), hand.one()
    hand.settle(rules.succeeded(second, "1"))
    assert hand.one() is None
    hand.settle(rules.succeeded(third, "1"))
    assert hand.one().id == join.id
    assert queue.store.after(join.id) == [job.id for job in parts[::-1]]


def test_with_nothing_to_wait_for_it_is_queued_unless_it_has_a_delay(mail, total, hand):
    part = mail.enqueue()
    hand.complete()
    assert (
        total.options(after=[part, part.id]).enqueue().state
        == total.options(after=[]).enqueue().state
        == "queued"
    )
    later = total.options(after=part, delay=600).enqueue()
    assert (later.state, later.run_at) == ("delayed", pytest.approx(later.created_at + 600, abs=1))


@pytest.mark.parametrize(
    ("ending", "words"), [("fail", "has failed"), ("cancel", "was cancelled"), ("remove", "was removed")]
)
def test_a_bad_ending_spreads_down_a_chain_and_each_says_which_job_it_was(
    queue, mail, total, hand, ending, words
):
    part, bystander = mail.enqueue_many([()] * 2)
    join = total.options(after=[bystander, part], unique="k").enqueue()
    last = total.options(after=join).enqueue()
    getattr(hand if ending == "fail" else part, ending)()
    assert (join.refresh().state, join.error) == ("failed", f"Job {part.id}, which it waits for, {words}.")
    assert (last.refresh().state, join.id in last.error) == ("failed", True)
    late = total.options(after=part, unique="k").enqueue()
    assert (late != join, late.state, late.error) == (True, "failed", join.error)
    assert queue.counts("total") == dict.fromkeys(queue.counts(), 0) | {"failed": 3}


def test_retrying_all_that_failed_runs_them_in_order_again(queue, mail, total, hand):
    part = mail.enqueue()
    join = total.options(after=part).enqueue()
    hand.fail()
    assert queue.select("failed").apply("retry") == 2
    assert [hand.complete(), hand.complete()] == [part.id, join.id]


def test_a_complete_job_that_is_run_again_is_waited_for_again(mail, total, hand):
    first, second = mail.enqueue_many([()] * 2)
    join = total.options(after=[first, second], priority="high").enqueue()
    hand.complete()
    claim = hand.one()
    first.retry()
    hand.settle(rules.succeeded(claim, "1"))
    assert [hand.complete(), hand.complete()] == [first.id, join.id]


def test_retention_keeps_the_results_that_a_join_needs_until_it_has_ended(queue, mail, total, hand):
    parts = mail.enqueue_many([()] * 3)
    total.options(after=parts).enqueue()
    for _ in parts:
        hand.complete()
    queue.store.tidy(0, 1)
    assert set(queue.jobs("complete")) == set(parts)
    hand.complete()
    queue.store.tidy(0, 1)
    assert list(queue.jobs()) == []


def test_thousands_may_wait_for_one_job(queue, mail, total):
    part = mail.enqueue()
    total.options(after=part).enqueue_many([()] * (2 * CHUNK + 1))
    part.cancel()
    assert queue.counts()["failed"] == 2 * CHUNK + 1


@pytest.mark.parametrize("moment", ["queued", "running", "retried too"])
def test_a_join_that_was_free_to_run_waits_again_for_a_job_that_is_retried(queue, mail, total, hand, moment):
    part = mail.enqueue()
    hand.complete()
    join = total.options(after=part, priority="high").enqueue()
    claim = hand.one() if moment == "running" else None
    if moment == "retried too":
        hand.complete()
    queue.select().apply("retry")
    if claim:
        hand.settle(rules.returned(claim))
    assert [hand.complete(), hand.complete()] == [part.id, join.id]


def test_many_jobs_after_many_are_linked_in_transactions_of_bounded_size(queue, mail, total, monkeypatch):
    parts = mail.enqueue_many([()] * 100)
    add, links = queue.store.add, []
    monkeypatch.setattr(
        queue.store,
        "add",
        lambda order, entries: links.append(len(order.after) * len(entries)) or add(order, entries),
    )
    assert len(total.options(after=parts).enqueue_many([()] * 50)) == 50
    assert max(links) <= CHUNK
