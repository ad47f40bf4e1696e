"""What both stores must do alike, with the worker's moves made by hand."""

import os
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from prefork.jobs import STATES, JobCancelled, JobFailed, JobNotFound, Queue, WaitTimeout, rules
from prefork.jobs.stores.base import CHUNK
from tests.jobs.support import Hand
from tests.support import until


def nonzero(counts):
    return {state: count for state, count in counts.items() if count}


def test_a_job_comes_back_as_it_went_in(queue, url, mail):
    args, kwargs = ['é\0"\\/😀', 2**70, 0.1, None, [], {}], {"to": {"a": [True]}}
    job = mail.options(priority="high", attempts=4, timeout=9, unique="k").enqueue(*args, **kwargs)
    stored = Queue(url).get(job.id)
    assert stored.record == job.record
    assert (stored.args, stored.kwargs, stored.state) == (args, kwargs, "queued")
    assert (stored.priority, stored.max_attempts, stored.timeout, stored.unique) == (-10, 4, 9, "k")
    assert stored.created_at == pytest.approx(time.time(), abs=60)


def test_only_the_whole_id_finds_a_job(queue, mail):
    job = mail.enqueue()
    near_miss = job.id[:-1] + ("0" if job.id[-1] != "0" else "1")
    for wrong in (near_miss, job.id[:14], "", "../x", "f" * 40, job.id + "\n", None):
        assert queue.get(wrong) is None
        assert queue.cancel(wrong) == queue.remove(wrong) == queue.retry(wrong) == 0
    assert queue.get(job.id).state == "queued"


def test_jobs_are_claimed_by_priority_and_then_in_order_across_tasks(queue, hand):
    plan = [("a", "low"), ("b", 0), ("a", 0), ("b", "critical"), ("c", -12), ("a", "high"), ("b", 0)]
    ids = [queue.named(task).options(priority=priority).enqueue().id for task, priority in plan]
    claims = hand.claim(most=10, quick=["a", "b", "c"])
    assert [claim.id for claim in claims] == [ids[n] for n in (3, 4, 5, 1, 2, 6, 0)]


def test_a_batch_holds_only_quick_tasks_and_never_skips_a_job(queue, hand):
    for task in ("slow", "quick", "quick", "slow", "quick"):
        queue.enqueue(task)
    batches = [[claim.task for claim in hand.claim(most=10, quick=["quick"])] for _ in range(5)]
    assert batches == [["slow"], ["quick", "quick"], ["slow"], ["quick"], []]


def test_bulk_enqueue_keeps_its_order_across_chunks(queue, mail, hand):
    jobs = mail.enqueue_many((n,) for n in range(CHUNK + 50))
    assert [job.args for job in jobs] == [[n] for n in range(CHUNK + 50)]
    claimed = []
    while claims := hand.claim(most=128, quick=["mail"]):
        claimed += [claim.id for claim in claims]
    assert claimed == [job.id for job in jobs]


def test_large_jobs_are_stored_in_order_in_transactions_of_bounded_size(queue, monkeypatch):
    add, sizes = queue.store.add, []
    monkeypatch.setattr(
        queue.store, "add", lambda order, chunk: sizes.append(len(chunk)) or add(order, chunk)
    )
    jobs = queue.named("a").enqueue_many((n, "\n" * 500_000) for n in range(18))
    assert sizes == [16, 2]
    assert [job.refresh().args[0] for job in jobs] == list(range(18))


def test_a_delayed_job_is_not_claimed_early(mail, hand):
    mail.options(run_at=datetime.now(UTC) + timedelta(hours=1)).enqueue()
    assert hand.one() is None
    assert hand.batch.next_due == pytest.approx(3600, abs=60)
    soon = mail.options(delay=0.05).enqueue()
    assert soon.state == "delayed"
    assert until(hand.one).id == soon.id
    assert soon.refresh().started_at >= soon.run_at


def test_a_time_in_the_past_means_now(mail):
    assert mail.options(run_at=time.time() - 5).enqueue().state == "queued"


def test_a_failure_backs_off_and_the_last_one_is_final(mail, hand):
    job = mail.options(attempts=2, backoff=3600).enqueue()
    hand.fail("First")
    assert (job.refresh().state, job.attempts, job.error) == ("delayed", 1, "First")
    assert job.run_at == pytest.approx(time.time() + 3600, abs=60)
    job = mail.options(attempts=2, backoff=0).enqueue()
    hand.fail()
    hand.fail("Second")
    with pytest.raises(JobFailed, match="Second") as failure:
        job.wait()
    assert (job.attempts, failure.value.__notes__) == (2, ["Trace"])


def test_success_clears_an_earlier_error(mail, hand):
    job = mail.options(attempts=2, backoff=0).enqueue()
    hand.fail()
    hand.complete('{"a":1}')
    assert job.wait() == {"a": 1}
    assert (job.error, job.traceback, job.progress) == (None, None, 100)


def test_a_returned_job_keeps_its_attempt_and_its_place(mail, hand):
    first, _ = mail.enqueue_many([(), ()])
    hand.settle(rules.returned(hand.one()))
    again = hand.one()
    assert (again.id, again.attempt) == (first.id, 1)


def test_a_stale_claim_changes_nothing(queue, mail, hand):
    job = mail.enqueue()
    stale = hand.one()
    hand.settle(rules.crashed(stale, "Lost"))
    fresh = hand.one()
    hand.settle(rules.succeeded(stale, "1"), rules.returned(stale))
    queue.store.report(stale, 50, "late")
    queue.store.append_log(stale, "late", 10)
    assert (job.refresh().state, job.progress, job.log()) == ("active", 0, [])
    assert queue.store.lost([stale, fresh]) == [stale]
    hand.settle(rules.succeeded(fresh, "2"), rules.succeeded(fresh, "3"))
    assert job.wait() == 2
    assert nonzero(queue.counts()) == {"complete": 1}


def test_progress_and_log_are_stored_and_a_new_attempt_resets_only_progress(queue, mail, hand):
    job = mail.enqueue()
    claim = hand.one()
    queue.store.report(claim, 12.5, "Reading")
    assert [queue.store.append_log(claim, line, 3) for line in "abcd"] == [1, 2, 3, 3]
    assert (job.refresh().progress, job.message) == (12.5, "Reading")
    assert (job.log(1), job.log(1, 1), job.log(3), job.log(0, 0)) == (["b", "c"], ["b"], [], [])
    hand.settle(rules.returned(claim))
    hand.one()
    assert (job.refresh().progress, job.message, job.log()) == (0, None, ["a", "b", "c"])


def test_cancel_works_in_every_unfinished_state_and_no_other(queue, mail, hand):
    done, active, queued = mail.enqueue_many([()] * 3)
    delayed = mail.options(delay=60).enqueue()
    hand.complete()
    claim = hand.one()
    assert [job.cancel() for job in (done, active, queued, delayed, queued)] == [
        False,
        True,
        True,
        True,
        False,
    ]
    hand.settle(rules.succeeded(claim, "1"))
    with pytest.raises(JobCancelled):
        active.wait()
    assert hand.one() is None
    assert nonzero(queue.counts()) == {"complete": 1, "cancelled": 3}


def test_retry_starts_afresh(mail, hand):
    job = mail.enqueue(1)
    fresh = job.record
    assert not job.retry()
    hand.fail()
    assert job.retry()
    assert job.record == fresh
    assert hand.one().attempt == 1


def test_a_removed_job_is_gone_with_its_log(queue, mail, hand):
    job = mail.enqueue()
    claim = hand.one()
    queue.store.append_log(claim, "line", 10)
    assert (job.remove(), job.remove()) == (True, False)
    hand.settle(rules.succeeded(claim, "1"))
    assert (queue.get(job.id), job.log(), nonzero(queue.counts())) == (None, [], {})
    with pytest.raises(JobNotFound):
        job.wait()


def test_wait_gives_up_and_leaves_the_job_alone(mail):
    job = mail.enqueue()
    with pytest.raises(WaitTimeout, match="still queued"):
        job.wait(timeout=0.01)


@pytest.mark.parametrize("ending", ["complete", "fail", "cancel", "remove"])
def test_a_unique_key_is_taken_until_its_job_ends(queue, mail, hand, ending):
    once = mail.options(unique="user-7")
    job = once.enqueue("first")
    assert (once.enqueue("second").id, once.enqueue("third").args) == (job.id, ["first"])
    assert queue.named("other").options(unique="user-7", delay=60).enqueue().id != job.id
    getattr(hand if ending in ("complete", "fail") else job, ending)()
    successor = once.enqueue()
    assert successor.id != job.id
    assert not job.retry()
    job.remove()
    assert once.enqueue().id == successor.id


def test_unique_by_arguments_holds_within_one_bulk_call(mail):
    jobs = mail.options(unique=True).enqueue_many([(1,), (2,), (1,)])
    assert jobs[0] == jobs[2] != jobs[1]


def test_pausing_a_task_or_the_queue_stops_claims(queue, hand):
    a, b = queue.enqueue("a"), queue.enqueue("b")
    queue.pause("a")
    queue.pause()
    assert (queue.paused(), hand.one()) == (["*", "a"], None)
    queue.resume()
    assert (hand.one().id, hand.one()) == (b.id, None)
    queue.resume("a")
    assert hand.one().id == a.id


def test_a_limit_holds_across_workers_and_lets_other_tasks_by(queue, mail):
    jobs = mail.enqueue_many([()] * 4)
    other = queue.enqueue("other")
    first, second, third = (Hand(queue, name) for name in "abc")
    claim = first.one(mail=2)
    assert (second.one(mail=2).id, third.one(mail=2).id) == (jobs[1].id, other.id)
    queue.cancel(claim.id)
    assert third.one(mail=2) is None, "a cancelled job keeps its place until its process is gone"
    queue.store.leave("a")
    assert third.one(mail=2).id == jobs[2].id


def test_a_lease_runs_out_unless_renewed_and_a_worker_with_claims_is_not_forgotten(queue, mail):
    mail.enqueue()
    hand = Hand(queue, lease=0.01)
    claim = hand.one()
    until(lambda: queue.store.workers()[0].expired)
    assert queue.workers() == []
    queue.store.renew([hand.lease._replace(seconds=60)])
    queue.store.leave(hand.lease.worker)
    assert [worker.name for worker in queue.workers()] == [hand.lease.worker]
    assert queue.store.held(hand.lease.worker) == [claim._replace(arguments="", waited=0)]
    hand.settle(rules.returned(claim))
    queue.store.leave(hand.lease.worker)
    assert queue.store.workers() == []


def test_retention_drops_the_longest_finished_and_never_the_unfinished(queue, mail, hand):
    late = mail.options(priority="low").enqueue()
    early = mail.enqueue_many([()] * 2)
    for _ in range(3):
        hand.complete()
    waiting = mail.enqueue_many([()] * 3)
    assert not queue.store.tidy(3600, 2)
    assert set(queue.jobs("complete")) == {late, early[1]}
    queue.store.tidy(0, 2)
    assert set(queue.jobs()) == set(waiting)


def test_retention_works_off_a_backlog_in_steps(queue, mail):
    queue.cancel(*(job.id for job in mail.enqueue_many([()] * (CHUNK + 20))))
    assert [queue.store.tidy(3600, 10) for _ in range(2)] == [True, False]
    assert nonzero(queue.counts()) == {"cancelled": 10}


def test_pages_go_newest_first_and_are_not_shifted_by_new_jobs(queue, mail, hand):
    jobs = mail.enqueue_many([()] * 7)
    hand.complete()
    hand.fail()
    first = queue.page(limit=4)
    mail.enqueue()
    second = queue.page(limit=4, cursor=first.cursor)
    assert (first.jobs + second.jobs, second.cursor) == (jobs[::-1], None)
    assert queue.page("failed").jobs == [jobs[1]]
    assert list(queue.counts()) == list(STATES)


def test_search_treats_its_text_as_text(queue, mail, hand):
    failed, percent, plain = mail.enqueue_many([("x",), ("100%_[a]",), ("Ada Müller",)])
    other = queue.enqueue("report", "ada")
    hand.fail("Mailbox full")

    def found(search, **where):
        return list(queue.jobs(search=search, **where))

    assert found("ADA") == [other, plain]
    assert found("ada", task="mail") == found("Müller") == found(plain.id) == [plain]
    assert found("%") == found("_[") == [percent]
    assert found("box FULL") == [failed]
    assert found("repo") == [other]
    assert found("' OR 1=1 --") == found(plain.id, state="failed") == found("ada", task="none") == []


def test_search_reaches_the_oldest_of_many_jobs(queue, mail):
    needle = mail.enqueue("needle")
    mail.enqueue_many([("hay",)] * 21_000)
    assert list(queue.jobs(search="needle")) == list(queue.jobs("queued", search="needle")) == [needle]


def test_purge_removes_one_state_of_one_task(queue, mail):
    mail.enqueue_many([()] * 300)
    kept = {queue.enqueue("other"), mail.options(delay=60).enqueue()}
    assert queue.purge("queued", task="mail") == 300
    assert set(queue.jobs()) == kept
    assert {task: nonzero(n) for task, n in queue.counts_by_task().items()} == {
        "mail": {"delayed": 1},
        "other": {"queued": 1},
    }


def test_throughput_counts_endings_and_outlives_the_jobs(queue, mail, hand):
    mail.enqueue_many([()] * 3)
    queue.remove(hand.complete(), hand.complete(), hand.fail())
    steps = queue.throughput(600, 10)
    assert [step.time for step in steps] == list(range(steps[0].time, steps[0].time + 600, 10))
    assert (sum(step.complete for step in steps), sum(step.failed for step in steps)) == (2, 1)


def test_events_tell_a_jobs_whole_life_to_another_process(queue, url, mail, hand):
    mail.enqueue().remove()
    events = Queue(url).events(timeout=30)
    job = mail.options(attempts=2, backoff=0).enqueue()
    hand.fail()
    claim = hand.one()
    queue.store.report(claim, 1, None)
    hand.settle(rules.succeeded(claim, "1"))
    job.remove()
    names = ["queued", "active", "retrying", "active", "progress", "complete", "removed"]
    assert [next(events) for _ in names] == [(name, job.id, "mail") for name in names]


def test_no_job_is_claimed_twice_by_racing_workers(queue, url, mail):
    jobs = mail.enqueue_many([()] * 600)
    claimed = []

    def work(name):
        hand = Hand(Queue(url), name)
        while claims := hand.claim(most=3, quick=["mail"]):
            claimed.extend(claim.id for claim in claims)

    threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(claimed) == [job.id for job in jobs]


def test_an_idle_worker_is_woken_by_an_enqueue_and_not_by_its_poll(queue, mail, monkeypatch):
    for module in ("sqlite", "redis"):
        monkeypatch.setattr(f"prefork.jobs.stores.{module}.store.POLL", 3600)
    interrupt, woken = os.eventfd(0), []
    assert Hand(queue).claim(tasks=["mail"]) == []
    sleeper = threading.Thread(target=lambda: woken.append(queue.store.wait(3600, interrupt)), daemon=True)
    sleeper.start()
    mail.enqueue()
    sleeper.join(8)
    assert woken
    os.eventfd_write(interrupt, 1)
    queue.store.wait(3600, interrupt)
    os.close(interrupt)
