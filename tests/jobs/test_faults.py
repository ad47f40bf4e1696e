"""Real workers on both stores, through kills, freezes and outages."""

import os
import resource
import signal
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

import apsw
import psutil
import pytest

from prefork.jobs import JobCancelled, JobFailed, Queue
from prefork.jobs.stores import sqlite_path
from tests.jobs.support import QUEUE, Hand, on_sqlite
from tests.support import GUARD, is_gone, until


def signal_tree(server, number):
    master = psutil.Process(server.pid)
    members = [master, *master.children(recursive=True)]
    for each in (signal.SIGSTOP, number):
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(each)
    return members


def keeper_of(server):
    return next(pid for pid in server.workers() if "keeper" in " ".join(psutil.Process(pid).cmdline()))


@contextmanager
def write_lock(url):
    if not (path := sqlite_path(url)):
        yield
        return
    with closing(apsw.Connection(path)) as db:
        db.set_busy_timeout(GUARD * 1000)
        db.execute("BEGIN IMMEDIATE")
        yield


def test_a_killed_workers_job_runs_again_even_if_the_keeper_dies_with_it(queue, work, runs):
    server = work(LEASE=600)
    job = queue.enqueue("gated", "a")
    os.kill(runs.pid("a"), signal.SIGKILL)
    second = runs.pid("a", 2)
    os.kill(keeper_of(server), signal.SIGKILL)
    os.kill(second, signal.SIGKILL)
    runs.open("a")
    assert job.wait(GUARD)["pid"] == runs.pid("a", 3)
    assert job.attempts == 3


def test_after_a_kill_of_the_whole_tree_a_restart_finishes_every_job(queue, work, runs):
    server = work(workers=2, LEASE=600)
    jobs = queue.named("gated").enqueue_many([("a",)] * 6)
    runs.pid("a", 2)
    members = signal_tree(server, signal.SIGKILL)
    until(lambda: all(is_gone(member.pid) for member in members))
    runs.open("a")
    work(LEASE=600)
    for job in jobs:
        job.wait(GUARD)
    assert [job.attempts for job in jobs] == [2, 2, 1, 1, 1, 1]


def test_when_only_the_master_is_killed_the_running_job_finishes_and_then_all_end(queue, work, runs):
    server = work()
    job, members = queue.enqueue("gated", "a"), server.workers()
    runs.pid("a")
    server.signal(signal.SIGKILL)
    until(lambda: is_gone(server.pid))
    runs.open("a")
    job.wait(GUARD)
    until(lambda: all(map(is_gone, members)))
    assert job.attempts == 1


def test_a_long_delay_or_a_held_gil_outlasts_the_lease_and_still_runs_once(queue, work, runs):
    work(LEASE=2)  # A keeper must be able to start within one lease, even on a busy machine.
    work(LEASE=2)
    late, hog = queue.named("quick").options(delay=6).enqueue("late"), queue.enqueue("hog", "hog", 6)
    late.wait(GUARD), hog.wait(GUARD)
    assert late.started_at >= late.created_at + 5.99
    assert sorted(runs.names()) == ["hog", "late"]
    assert (late.attempts, hog.attempts) == (1, 1)


def test_a_frozen_host_loses_its_job_and_its_late_result_is_refused(queue, url, work, runs):
    frozen = work(LEASE=0.4)
    job = queue.enqueue("gated", "a")
    first = runs.pid("a")
    with write_lock(url):  # or the host might freeze with it
        members = signal_tree(frozen, signal.SIGSTOP)
    try:
        work(LEASE=0.4)
        runs.open("a")
        assert job.wait(GUARD)["pid"] != first
    finally:
        for member in members:
            member.resume()
    assert frozen.stop() == 0
    assert job.refresh().result["pid"] == runs.pid("a", 2)
    assert queue.stats()["last_minute"] == {"complete": 1, "failed": 0}


def test_a_job_that_kills_its_process_uses_its_attempts_and_the_others_finish(queue, work, runs):
    work(workers=2)
    before = queue.named("quick").enqueue_many([("other",)] * 40)
    poison = queue.named("suicide").options(attempts=3).enqueue("poison")
    after = queue.named("quick").enqueue_many([("other",)] * 40)
    with pytest.raises(JobFailed, match="SIGKILL"):
        poison.wait(GUARD)
    assert {job.wait(GUARD) for job in before + after} == {"other"}
    assert Counter(runs.names()) == {"poison": 3, "other": 80}


def test_stopping_again_and_again_under_a_stream_runs_each_job_once(queue, work, runs):
    jobs = []
    for turn in range(3):
        server = work(workers=2)
        done = len(runs.names())
        jobs += queue.named("quick").enqueue_many((f"{turn}.{n}", n % 2 * 0.004) for n in range(150))
        until(lambda: len(runs.names()) > done + 20)  # noqa: B023
        if turn == 2:
            until(lambda: queue.counts()["complete"] == 450)
        assert server.stop() == 0
        counts = queue.counts()
        assert (counts["complete"], counts["queued"]) == (len(runs.names()), len(jobs) - len(runs.names()))
    assert sorted(runs.names()) == sorted(job.args[0] for job in jobs)
    assert {job.attempts for job in queue.jobs()} == {1}
    assert queue.workers() == []


def test_a_timeout_or_a_cancel_ends_the_job_and_its_subprocess(queue, work):
    server = work()
    for timeout, error, text in (
        (0.5, JobFailed, "Timed out after 0.5 s"),
        (None, JobCancelled, "cancelled"),
    ):
        job = queue.named("parent").options(timeout=timeout).enqueue("a")
        pids = [int(pid) for pid in until(lambda: job.refresh().message).split()]  # noqa: B023
        assert timeout or job.cancel()
        with pytest.raises(error, match=text):
            job.wait(GUARD)
        until(lambda: all(map(is_gone, pids)))  # noqa: B023
    assert queue.enqueue("quick", "next").wait(GUARD) == "next"
    assert server.log.count("ERROR") == 1, "only the job that timed out"


@on_sqlite
def test_a_jobs_subprocess_does_not_outlive_a_killed_server(queue, work):
    server = work()
    job = queue.enqueue("parent", "a")
    pids = [int(pid) for pid in until(lambda: job.refresh().message).split()]
    os.killpg(server.pid, signal.SIGKILL)
    until(lambda: all(map(is_gone, pids)))


@on_sqlite
def test_work_resumes_by_itself_after_two_restarts_of_redis(own_redis, work, runs):
    server, queue = work(url=own_redis.url), Queue(own_redis.url)
    for number, name in enumerate("ab", 1):
        running, waiting = queue.enqueue("gated", name), queue.enqueue("quick", "next")
        runs.pid(name)
        own_redis.kill()
        runs.open(name)
        server.wait_log(r"job worker \d+\] .*Trying again", number)
        own_redis.start()
        running.wait(GUARD), waiting.wait(GUARD)
    assert runs.names() == ["a", "next", "b", "next"]


@on_sqlite
def test_workers_wait_out_another_process_that_holds_the_write_lock(queue, url, work, runs):
    work(LEASE=2)
    work(LEASE=2)
    jobs = queue.named("gated").enqueue_many([("a",)] * 4)
    runs.pid("a", 2)
    with write_lock(url):
        runs.open("a")
        time.sleep(4)  # The length of the fault: two leases.
    for job in jobs:
        job.wait(GUARD)
    assert runs.names() == ["a"] * 4


@on_sqlite
def test_a_worker_that_has_no_room_to_write_keeps_its_result_until_it_has(queue, work, runs):
    server = work()
    job = queue.enqueue("gated", "a")
    pid = runs.pid("a")
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    runs.open("a")
    server.wait_log("Trying again")
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    assert (job.wait(GUARD)["pid"], job.attempts) == (pid, 1)


def test_enqueue_at_import_survives_forks_and_recycling(queue, url, launch, write, tmp_path):
    write(
        "eager.py",
        """
        from tests.jobs.app import note, queue

        @queue.task
        def chain(left):
            note(queue.enqueue("chain", left - 1).id if left else "end")

        note(chain.enqueue(0).id)
        """,
    )
    flags = ("--workers", 2, "--preload", "--max-requests", 3)
    server = launch("work", "eager:queue", *flags, env={"PREFORK_JOBS_URL": url})
    server.wait_log("Running with")
    for recycles in (1, 2, 3):
        queue.named("chain").enqueue_many([(5,)] * 2)
        server.wait_log("Recycling job worker", recycles)
        until(lambda: queue.counts()["complete"] == 1 + 12 * recycles and len(server.workers()) == 3)  # noqa: B023
    assert server.stop() == 0
    ids = {line.split()[0] for line in (tmp_path / "runs.txt").read_text().splitlines()} - {"end"}
    assert len(ids) == len(queue.get_many(ids)) == 31
    if path := sqlite_path(url):
        assert apsw.Connection(path).pragma("integrity_check") == "ok"


def test_a_critical_job_takes_the_next_free_slot_ahead_of_a_thousand(queue, work, runs):
    work()
    queue.enqueue("gated", "first")
    runs.pid("first")
    queue.named("quick").options(priority="low").enqueue_many([("low",)] * 1000)
    queue.named("quick").options(priority="critical").enqueue("critical")
    runs.open("first")
    runs.pid("low")
    assert runs.names()[:3] == ["first", "critical", "low"]


@on_sqlite
def test_a_store_of_a_newer_format_stops_the_start(queue, url, launch):
    queue.counts()
    apsw.Connection(sqlite_path(url)).pragma("user_version", 99)
    server = launch("work", QUEUE, "--workers", 1, env={"PREFORK_JOBS_URL": url})
    assert server.wait() == 1
    assert "format 99" in server.log
    assert "Traceback" not in server.log


@contextmanager
def stalled(url, redis):
    if sqlite_path(url):
        with write_lock(url):
            yield
        return
    redis.client.client_pause(GUARD * 1000, all=False)
    try:
        yield
    finally:
        redis.client.client_unpause()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_stalled_store_holds_up_no_report_and_no_timeout(queue, url, shared_redis, work, runs, threads):
    work("--threads", threads, workers=3 - threads, LEASE=1)
    chatty = queue.enqueue("chatty", "a")
    late = queue.named("tidy").options(timeout=1).enqueue("late", "naps")
    runs.pid("a"), runs.pid("late")
    with stalled(url, shared_redis):
        runs.open("a")
        runs.pid("a-done"), runs.pid("late-cleaned")
    chatty.wait(GUARD)
    assert (chatty.attempts, len(chatty.log())) == (1, 50)
    with pytest.raises(JobFailed, match="Timed out"):
        late.wait(GUARD)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_claim_that_its_living_worker_knows_nothing_of_is_given_back(queue, work, threads):
    """As after a failover that lost the job's outcome, or a request that arrived after it was given up."""
    work("--threads", threads, LEASE=1)
    (worker,) = until(queue.workers)
    job = queue.named("unclaimed").enqueue()
    hand = Hand(queue, worker.name)
    assert hand.one().id == job.id
    until(lambda: job.refresh().state == "queued")
    assert job.attempts == 0


def test_an_outage_holds_up_no_join_and_loses_no_report_of_a_job_that_outlasts_it(own_redis, work, runs):
    work("--threads", 2, url=own_redis.url)
    with closing(Queue(own_redis.url)) as queue:
        join = queue.named("gated_total").options(after=queue.enqueue("quick", "part")).enqueue("join")
        chatty = queue.enqueue("chatty_then_gated", "a")
        runs.pid("join"), runs.pid("a")
        own_redis.client.shutdown()
        own_redis.kill()
        runs.open("join"), runs.open("a")
        runs.pid("join-done"), runs.pid("a-done")
        own_redis.start()
        assert join.wait(GUARD) == ["part"]
        until(lambda: len(chatty.log()) == 50 and chatty.refresh().progress == 98)
        runs.open("a-end")
        chatty.wait(GUARD)
        assert chatty.log() == [f"Step {step}" for step in range(50)]
