"""Job workers under the master: ordinary work, and the operator's commands."""

import json
import os
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from prefork.jobs import JobFailed
from tests.jobs.support import QUEUE, Admin, on_sqlite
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


@on_sqlite
def test_pools_share_out_the_tasks_and_each_task_is_counted(queue, work, write, runs):
    write("prefork.toml", '[job_pool.mail]\ntasks = ["gat*", "broken"]\nthreads = 3')
    server = work("--admin", "127.0.0.1:0")
    admin, absent = Admin(server), queue.enqueue("absent")
    queue.named("gated").enqueue_many([("a",)] * 2)
    assert runs.pid("a", 1) == runs.pid("a", 2) != (queue.enqueue("quick", "b").wait(GUARD) and runs.pid("b"))
    assert set(queue.live_tasks().values()) == {1}
    jobs = [queue.enqueue("broken", "x"), queue.named("suicide").options(attempts=1).enqueue("c")]
    until(lambda: all(job.refresh().done for job in jobs))
    server.wait_log("No worker has the task 'absent'")
    assert (absent.refresh().state, absent.attempts) == ("queued", 0)
    families = text_string_to_metric_families(admin.ask("/metrics").text)
    values = {(s.name, s.labels.get("task")): s.value for family in families for s in family.samples}
    names = ("runs_total", "failures_total", "duration_seconds_count", "wait_seconds_count")
    counts = {
        task: [values[f"prefork_task_{name}", task] for name in names]
        for task in ("quick", "broken", "suicide")
    }
    assert counts == {"quick": [1, 0, 1, 1], "broken": [1, 1, 1, 1], "suicide": [1, 1, 0, 0]}
    write("prefork.toml", "")
    assert not server.reload()
    assert "Only a restart can add or remove a pool: mail" in server.log


def test_a_pattern_that_matches_no_task_stops_the_start(launch):
    server = launch("work", QUEUE, "--workers", 1, "--tasks", "quik")
    assert server.wait() == 1
    assert "No task matches 'quik'. Did you mean 'quick'?" in server.log


def test_a_join_gets_the_results_in_order(queue, work):
    work()
    parts = queue.named("doubled").enqueue_many((n,) for n in range(30))
    assert queue.named("total").options(after=parts[::-1]).enqueue().wait(GUARD) == list(range(58, -1, -2))


HOOKED = """
    import asyncio, logging, logging.config
    from tests.jobs.app import note, queue
    from prefork.jobs import Retry, current_job

    @queue.on("start")
    async def start():
        global loop
        loop = asyncio.get_running_loop()

    @queue.on("stop")
    def stop():
        note("stop")

    @queue.task(attempts=1)
    async def patient():
        if len(queue.get(current_job().id).log()) < 2:
            current_job().log("Not yet")
            raise Retry(after=0.05)
        return loop is asyncio.get_running_loop()

    @queue.task
    def silence(how):
        logging.getLogger(f"app.{how}").warning("About to fail", extra={"task": "mine"})
        if how == "disable":
            logging.disable()
        else:
            loggers = {"prefork": {"handlers": []}} if how == "no handlers" else {}
            logging.config.dictConfig({"version": 1, "loggers": loggers})
        raise LookupError(how)
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_hooks_share_the_loop_with_jobs_and_a_retry_uses_no_attempt(queue, work, write, runs, threads):
    write("hooked.py", HOOKED)
    server, job = work("--threads", threads, app="hooked:queue"), queue.enqueue("patient")
    assert (job.wait(GUARD), job.attempts, job.log()) == (True, 1, ["Not yet"] * 2)
    assert job.started_at >= job.created_at + 0.1
    assert (server.stop(), runs.names()) == (0, ["stop"])


@on_sqlite
def test_records_name_their_job_and_no_configuration_hides_a_failure(queue, work, write):
    write("hooked.py", HOOKED)
    server = work("--log-format", "json", app="hooked:queue")
    jobs = [queue.enqueue("silence", how) for how in ("defaults", "no handlers", "disable")]
    server.wait_log("raise LookupError", 3)
    records = [json.loads(line) for line in server.log.splitlines() if "job_id" in line]
    assert [(each["level"], each["job_id"], each["job_task"]) for each in records] == [
        (level, job.id, "silence") for job in jobs for level in ("warning", "error")
    ]


def test_a_store_inside_a_release_is_refused_at_the_start_or_at_the_reload(launch, write, tmp_path):
    for release in "12":
        write(f"releases/{release}/app.py", "from prefork.jobs import Queue\nqueue = Queue()")
    (tmp_path / "current").symlink_to("releases/1")
    for where in ("current", "releases/1"):
        server = launch("work", "app:queue", "--workers", 1, "--chdir", where)
        assert server.wait() == 1
        assert "PREFORK_JOBS_URL" in server.log
    assert not (tmp_path / "current/prefork-jobs.db").exists()

    write("apps/1/src/app.py", "from prefork.jobs import Queue\nqueue = Queue()")
    write("apps/2/src/app.py", "from prefork.jobs import Queue\nqueue = Queue()")
    (tmp_path / "live").symlink_to("apps/1")
    server = launch("work", "app:queue", "--workers", 1, "--chdir", "live/src")
    server.wait_log("Running with")
    (tmp_path / "live").unlink()
    (tmp_path / "live").symlink_to("apps/2")
    assert not server.reload()
    assert "PREFORK_JOBS_URL" in server.log


@pytest.mark.parametrize("link", ["current", "live"])
def test_so_is_one_whose_absolute_path_is_built_from_the_apps_own(launch, write, tmp_path, link):
    code = "from prefork.jobs import Queue\nqueue = Queue(f'sqlite:///{__file__}.db')"
    for release in "12":
        write(f"releases/{release}/app.py", code)
    (tmp_path / link).symlink_to("releases/1")
    server = launch("work", "app:queue", "--workers", 1, "--chdir", link)
    if link == "current":
        assert server.wait() == 1
    else:
        server.wait_log("Running with")
        assert server.reload()
        (tmp_path / link).unlink()
        (tmp_path / link).symlink_to("releases/2")
        assert not server.reload()
    assert "PREFORK_JOBS_URL" in server.log
