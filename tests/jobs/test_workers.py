"""Job workers under the master: ordinary work, and the operator's commands."""

import json
import os
import signal

import pytest

from prefork.jobs import JobFailed
from tests.jobs.support import QUEUE, on_sqlite
from tests.support import GUARD, is_gone, until


def test_workers_run_async_tasks_survive_bad_jobs_and_keep_to_limits(queue, work):
    server = work(workers=3, KEEP=10)
    pids = server.workers()
    doubled = queue.enqueue("doubled", 21)
    assert (doubled.wait(GUARD), doubled.log()) == (42, ["Doubling"])
    assert queue.enqueue("pooled", [-1, -2]).wait(GUARD) == [1, 2]
    broken = queue.named("broken").options(attempts=2, backoff=0.01).enqueue("no luck")
    with pytest.raises(JobFailed, match="ValueError: no luck"):
        broken.wait(GUARD)
    server.wait_log(rf"(?s){broken.id} \(broken\) failed attempt 1.*has failed.*raise ValueError")
    queue.named("exclusive").enqueue_many([("a",)] * 12)
    until(lambda: queue.counts("exclusive")["complete"] == 10 and queue.get(doubled.id) is None)
    assert queue.counts("exclusive")["failed"] == 0
    assert server.workers() == pids


def test_a_reload_lets_a_running_job_finish_on_the_old_code_past_the_drain_deadline(queue, work, runs, write):
    write("release", "old")
    server = work("--graceful-timeout", "100ms")
    running = queue.enqueue("gated", "a")
    old = runs.pid("a")
    write("release", "new")
    assert server.reload()
    queue.enqueue("quick", "slow", 0.3).wait(GUARD)
    runs.open("a")
    assert running.wait(GUARD) == {"pid": old, "release": "old"}
    assert queue.enqueue("gated", "a").wait(GUARD)["release"] == "new"
    until(lambda: is_gone(old))


def test_a_stop_gives_back_a_job_that_outlasts_the_deadline_with_its_attempt(queue, work, runs):
    server = work("--graceful-timeout", "300ms")
    job = queue.enqueue("gated", "a")
    runs.pid("a")
    assert server.stop() == 0
    assert (job.refresh().state, job.attempts) == ("queued", 0)


@on_sqlite
def test_term_sent_to_a_worker_lets_its_job_finish_and_it_is_replaced(queue, work, runs):
    server = work()
    job = queue.enqueue("gated", "a")
    first = runs.pid("a")
    for pid in server.workers():
        os.kill(pid, signal.SIGTERM)
    runs.open("a")
    assert job.wait(GUARD)["pid"] == first
    assert queue.enqueue("gated", "a").wait(GUARD)["pid"] != first


@on_sqlite
def test_status_and_scale_cover_job_workers(queue, work, launch, runs):
    def command(*arguments):
        client = launch(*arguments)
        assert client.wait() == 0
        return client.log

    work()
    queue.enqueue("quick", "a").wait(GUARD)
    command("scale", 2)
    queue.named("gated").enqueue_many([("b",)] * 2)
    pids = {runs.pid("b", 1), runs.pid("b", 2)}
    workers = [each for each in json.loads(command("status", "--json"))["workers"] if each["pool"] == "job"]
    assert {worker["pid"] for worker in workers} == pids
    assert sum(worker["requests"] for worker in workers) == 1


@pytest.mark.parametrize(
    ("spec", "store", "cause"),
    [
        ("tests.jobs.app:handler", "", "is not a prefork.jobs.Queue"),
        (QUEUE, "inline://", "runs its jobs itself"),
        (QUEUE, "sqlite:///absent/jobs.db", "Check that its directory exists"),
    ],
)
def test_a_queue_that_cannot_work_stops_the_start_with_its_cause(launch, spec, store, cause):
    server = launch("work", spec, "--workers", 1, env={"PREFORK_JOBS_URL": store})
    assert server.wait() == 1
    assert cause in server.log
    assert "Traceback" not in server.log
