"""What an operator does to many jobs, or to one that may have changed since it was seen."""

import pytest

from prefork.jobs import InvalidJob, rules


def test_an_action_applies_only_to_the_state_and_run_that_was_seen(queue, mail, hand):
    job = mail.enqueue()
    queued, claim = queue.get(job.id), hand.one()
    first_run = queue.get(job.id)
    assert not queued.remove(if_unchanged=True)
    hand.settle(rules.crashed(claim, "Lost"))
    claim = hand.one()
    assert not first_run.cancel(if_unchanged=True)
    hand.settle(rules.failed(claim, "Boom"))
    seen = {job.id: job.refresh().version}
    assert queue.apply("retry", seen) == 1
    hand.fail()
    assert queue.apply("retry", seen) == 0, "it has failed again, but that is another run"
    assert job.refresh().remove(if_unchanged=True)
    with pytest.raises(InvalidJob, match="not a job's version"):
        queue.apply("retry", {job.id: "failed"})


def test_a_filter_is_counted_and_then_changed_in_batches_without_touching_newer_jobs(queue, mail):
    mail.enqueue_many((f"user{n % 2}",) for n in range(2400))
    queue.enqueue("other", "user1")
    chosen = queue.select("queued", task="mail", search="user1")
    assert [queue.select(task="mail").count(action).jobs for action in ("cancel", "retry")] == [2400, 0]
    count, cursor = chosen.count("cancel")
    newer, steps = mail.enqueue("user1"), []
    while cursor:
        _, changed, cursor = chosen.step("cancel", cursor)
        steps.append(changed)
    assert (count, sum(steps), max(steps) <= 1000) == (1200, 1200, True)
    assert newer.refresh().state == "queued"
    assert queue.select(search="user").apply("retry") == 1200


def test_the_start_of_an_id_finds_its_job(queue, mail):
    job, _ = mail.enqueue_many([()] * 2)
    assert list(queue.jobs(search=job.id[:16])) == list(queue.jobs(search=job.id[:16].upper())) == [job]


def test_failures_are_grouped_by_what_their_errors_have_in_common(queue, mail, hand):
    errors = [*(f"LookupError: no server for user{n}@a.example" for n in range(3)), "KeyError: 'to'"]
    ids = [mail.enqueue() and hand.fail(error) for error in errors]
    big, small = queue.failures()
    assert (big.jobs, big.newest, big.error, small.jobs) == (3, ids[2], errors[2], 1)
    assert queue.select("failed", task=big.task, search=big.search).count().jobs == 3


def test_a_delayed_or_paused_job_says_so(queue, mail):
    now, later = mail.enqueue(), mail.options(delay=60).enqueue()
    queue.pause("mail")
    assert [each.reason for each in queue.waiting_for(now, later).values()] == ["pause", "time"]


def test_a_log_is_divided_into_the_runs_that_wrote_it(queue, mail, hand):
    job = mail.options(attempts=3, backoff=0).enqueue()
    for lines in ("ab", "", "c", "de"):
        job.retry()
        claim = hand.one()
        for line in lines:
            queue.store.append_log(claim, line, 10)
        hand.settle(rules.failed(claim, "Boom"))
    assert [run[:2] for run in job.log_runs()] == [(0, 1), (2, 3), (3, 1)]
    assert job.log_runs()[-1].started_at == job.refresh().started_at
    assert job.remove() and job.log_runs() == []
