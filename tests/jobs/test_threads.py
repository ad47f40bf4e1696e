"""Real workers that run many jobs at once, and stop one without harm to the others."""

import os
import pickle
import signal
import time

import pytest

from prefork.jobs import JobFailed, rules, sleeping
from prefork.jobs.journal import Journal, Progress
from prefork.jobs.model import Claim, Limit
from prefork.jobs.rules import AttemptPolicy
from prefork.jobs.suspects import HOLD, WaitingRoom
from prefork.jobs.watched import GRACE, PATIENCE, Terms, WatchedWorker
from prefork.process.system import anonymous_file
from tests.jobs.support import on_sqlite
from tests.support import GUARD, is_gone, until


def test_plain_and_async_jobs_run_side_by_side_up_to_the_number_of_threads(queue, work, runs):
    server = work("--threads", 6)
    jobs = [queue.enqueue(task, "a") for task in ("agated", "gated") * 4]
    runs.pid("a", 6)
    assert (queue.counts()["active"], queue.counts()["queued"]) == (6, 2)
    runs.open("a")
    results = [job.wait(GUARD) for job in jobs]
    assert [own for own, _ in results[::2]] == [job.id for job in jobs[::2]]
    assert len({loop for _, loop in results[::2]}) == 1
    assert server.stop() == 0
    assert "WARNING" not in server.log.replace("WARNING [job worker 1] redis", "")


def test_a_timeout_or_a_cancel_runs_finally_and_leaves_the_neighbours_running(queue, work, runs):
    work("--threads", 6)
    neighbours = [queue.enqueue(task, "n") for task in ("gated", "agated")]
    late = [
        queue.named(task).options(timeout=0.3).enqueue(f"late-{task}", "sleeps") for task in ("tidy", "atidy")
    ]
    unwanted = [queue.enqueue(task, f"unwanted-{task}", "naps") for task in ("tidy", "atidy")]
    for job in unwanted:
        runs.pid(job.args[0])
        job.cancel()
    assert {runs.pid(f"{job.args[0]}-cleaned") for job in late + unwanted} == {runs.pid("n")}
    for job in late:
        with pytest.raises(JobFailed, match=r"Timed out after 0\.3 s"):
            job.wait(GUARD)
    runs.open("n")
    assert [job.wait(GUARD) and job.attempts for job in neighbours] == [1, 1]
    assert runs.names().count("n") == 2


@on_sqlite
def test_on_the_main_thread_a_timeout_breaks_a_sleep_and_only_a_stubborn_job_is_killed(queue, work, runs):
    work()
    for task, manner in (("tidy", "sleeps"), ("atidy", "awaits"), ("tidy", "stubborn")):
        with pytest.raises(JobFailed, match="Timed out"):
            queue.named(task).options(timeout=0.2).enqueue(manner, manner).wait(GUARD)
    assert runs.names() == ["sleeps", "sleeps-cleaned", "awaits", "awaits-cleaned", "stubborn"]
    assert len({pid for _, pid in runs.all()}) == 1
    assert is_gone(runs.pid("stubborn"))


@on_sqlite
def test_a_thread_that_will_not_stop_costs_its_worker_but_no_neighbour_an_attempt(queue, work, runs):
    work("--threads", 3)
    neighbour = queue.named("gated").options(attempts=1).enqueue("n")
    with pytest.raises(JobFailed, match="Timed out"):
        queue.named("tidy").options(timeout=0.2).enqueue("stuck", "stubborn").wait(GUARD)
    runs.open("n")
    assert (neighbour.wait(GUARD)["pid"], neighbour.attempts) == (runs.pid("n", 2), 1)


def test_a_worker_is_killed_later_while_other_jobs_are_running_in_it():
    late, healthy = (
        Claim(name, "t", "a", 1, AttemptPolicy(timeout=limit).encode())
        for name, limit in (("x", 1), ("y", None))
    )
    worker = WatchedWorker(1, Terms("", "", "", 1, 1, 1, threads=2), Journal(anonymous_file("journal")))
    worker.seen = [Progress([claim], [], claim, 100) for claim in (late, healthy)]
    assert [worker.judge(101 + after)[:2] for after in (-0.1, GRACE, PATIENCE)] == [(0, 0), (1, 0), (1, 1)]
    del worker.seen[1]
    assert worker.judge(101 + GRACE) == (True, True, [late])


def test_a_crash_reruns_only_the_unfinished_and_a_stop_hands_back_those_not_begun(queue, work, runs):
    server = work("--threads", 4)
    done, *held = queue.enqueue("quick", "done"), *queue.named("gated").enqueue_many([("a",)] * 3)
    done.wait(GUARD)
    os.kill(runs.pid("a", 3), signal.SIGKILL)
    runs.pid("a", 4)
    server.signal(signal.SIGTERM)
    server.wait_log("Stopping")
    runs.open("a")
    assert server.wait() == 0
    assert [(job.refresh().state, job.attempts) for job in [done, *held]] == [
        *[("complete", 1)] * 2,
        *[("queued", 0)] * 2,
    ]


def test_a_job_that_always_kills_its_worker_costs_its_neighbours_nothing(queue, work, runs):
    guilty = queue.enqueue("gated_suicide", "x")
    healthy = [queue.named(task).options(attempts=1).enqueue("n") for task in ("gated", "agated")]
    work("--threads", 4)
    runs.pid("x"), runs.pid("n", 2)
    runs.open("x")
    with pytest.raises(JobFailed, match="The worker"):
        guilty.wait(GUARD)
    runs.open("n")
    assert [job.wait(GUARD) and (job.attempts, job.error) for job in healthy] == [(1, None)] * 2
    assert runs.names()[3:] == [*["x"] * rules.CRASH_ATTEMPTS, "n", "n"]


def suspect(queue, hand, name):
    """A job that the hand holds, and the outcome that makes it a suspect."""
    job = queue.enqueue("quick", name)
    claim = hand.claim(tasks=["quick"])[0]
    return job, rules.crashed(claim, "died", alone=False)


def test_a_suspect_waits_for_an_empty_worker_and_can_be_cancelled_meanwhile(queue, hand, work, runs):
    (unwanted, first), (wanted, second) = suspect(queue, hand, "unwanted"), suspect(queue, hand, "wanted")
    queue.enqueue("gated", "long")
    work("--threads", 4)
    runs.pid("long")
    hand.settle(first, second)
    until(lambda: wanted.refresh().state == "active")
    unwanted.cancel()
    assert runs.names() == ["long"]
    runs.open("long")
    wanted.wait(GUARD)
    assert runs.names() == ["long", "wanted"]


def test_a_suspect_that_waits_behind_a_long_job_goes_to_an_idle_worker(queue, hand, work, runs):
    job, crash = suspect(queue, hand, "s")
    queue.enqueue("gated", "long")
    work("--threads", 2)
    runs.pid("long")
    hand.settle(crash)
    until(lambda: job.refresh().state == "active")
    work("--threads", 2)
    assert (job.wait(GUARD), job.attempts) == ("s", 1)
    assert runs.pid("s") != runs.pid("long")
    runs.open("long")


def test_a_suspect_is_not_kept_waiting_by_the_jobs_behind_it(queue, hand, work, runs):
    _, crash = suspect(queue, hand, "s")
    hand.settle(crash)
    behind = queue.enqueue("gated", "long")
    work("--threads", 4)
    runs.pid("long")
    runs.open("long")
    assert (runs.names(), behind.wait(GUARD) and behind.attempts) == (["s", "long"], 1)


def test_a_suspect_is_held_for_longer_each_time_and_under_a_rate_until_the_worker_leaves():
    room = WaitingRoom({"rated": Limit(interval=1)})
    plain, rated = (Claim(task, "t", task, 1, "") for task in ("plain", "rated"))
    room.admit(rated, 0)
    for hold in (HOLD, 2 * HOLD, 4 * HOLD):
        room.admit(plain, 0)
        assert [room.offer(now, leaving=False) for now in (hold - 0.1, hold)] == [[], [plain]]
    assert room.offer(0, leaving=True) == [rated]


def test_a_job_is_a_suspect_until_a_run_of_it_ends_with_its_worker_alive(queue, hand):
    job, crash = suspect(queue, hand, "s")
    hand.settle(crash)
    hand.settle(rules.returned(hand.one()))
    claim = hand.one()
    assert rules.is_suspect(claim)
    hand.settle(rules.postponed(claim, 0), crash)
    assert not rules.is_suspect(hand.one())
    assert (job.refresh().attempts, job.error) == (1, None)


def test_a_keyed_limit_holds_even_for_jobs_that_were_stored_without_their_key(queue, work, runs):
    jobs = [queue.enqueue("per_account", name[0], name) for name in ("a1", "a2", "b1")]
    assert jobs[0].key is None
    work("--threads", 4)
    until(lambda: len(runs.names()) == 2 and "b1" in runs.names())
    first, second = jobs[:2] if "a1" in runs.names() else jobs[1::-1]  # Either may get its key first.
    until(lambda: second.refresh().key)
    assert queue.waiting_for(second)[second.id].reason == "limit"
    runs.open(first.args[1])
    runs.pid(second.args[1])
    assert first.refresh().done


@on_sqlite
def test_an_exit_in_a_task_that_a_job_began_does_not_end_the_loop_that_all_share(queue, work, runs):
    work("--threads", 2)
    neighbour = queue.enqueue("agated", "n")
    runs.pid("n")
    with pytest.raises(JobFailed, match="SystemExit: 3"):
        queue.enqueue("exits").wait(GUARD)
    runs.open("n")
    assert (bool(neighbour.wait(GUARD)), neighbour.attempts) == (True, 1)


def test_the_sleep_that_can_be_interrupted_goes_wherever_the_real_one_does(monkeypatch):
    monkeypatch.setattr(time, "sleep", time.sleep)
    sleeping.make_interruptible()

    class Clock:
        sleep = pickle.loads(pickle.dumps(time.sleep))

    assert Clock().sleep(0) is None
    with pytest.raises(ValueError, match="non-negative"):
        time.sleep(-1)
