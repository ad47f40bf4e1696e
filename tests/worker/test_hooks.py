import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.support import until

HOOKS = """
    import os, time
    def note(name, worker, *more):
        facts = name, worker.id, worker.slot, worker.kind, worker.pid, os.getpid(), *more
        print(" ".join(map(str, facts)) + "\\n", end="")
    def on_worker_start(worker):
        note("START", worker)
    async def on_worker_stop(worker):
        note("STOP", worker)
    def on_worker_exit(worker):
        time.sleep(0.1)
        note("EXIT", worker, worker.code, worker.signal)
"""


@pytest.mark.parametrize("flags", [(), ("--preload",)])
def test_hooks_follow_each_worker_through_a_crash_a_reload_and_a_stop(serve, write, flags):
    write("hooks.py", HOOKS)
    server = serve("sample:handler", "--hooks", "hooks", *flags)
    [first] = server.workers()
    os.kill(first, signal.SIGKILL)
    caller = server.wait_log(rf"EXIT 1 0 http {first} (\d+) None SIGKILL")[1]
    assert int(caller) not in (server.pid, first)
    server.wait_log("START 2")
    assert server.reload() and server.stop() == 0
    assert re.findall(r"START (\d) 0 http (?:(\d+) \2)", server.log)[0] == ("1", str(first))
    assert sorted(re.findall(r"STOP (\d) 0 http (?:\d+)", server.log)) == ["2", "3"]
    assert sorted(re.findall(r"EXIT (\d) .* 0 None", server.log)) == ["2", "3"]


def test_the_master_outlasts_the_last_hook(serve, write, tmp_path):
    write("hooks.py", "import time\ndef on_worker_exit(worker): time.sleep(0.3); open('done', 'x').close()")
    server = serve("sample:handler", "--hooks", "hooks")
    server.signal(signal.SIGTERM)
    assert server.process.wait() == 0 and (tmp_path / "done").exists()


def test_job_workers_have_hooks_and_their_keeper_has_none(launch, write):
    write("hooks.py", HOOKS)
    write("app.py", "from prefork.jobs import Queue\nqueue = Queue('sqlite:///jobs.db')")
    server = launch("work", "app:queue", "-w", 1, "--hooks", "hooks")
    server.wait_log("Running with")
    assert server.stop() == 0
    assert re.findall(r"(START|STOP|EXIT) \d+ \d+ (\w+)", server.log) == [
        (each, "job") for each in ("START", "STOP", "EXIT")
    ]


def test_an_exit_hook_that_fails_or_hangs_holds_up_no_replacement(serve, write):
    write("hooks.py", "import time\ndef on_worker_exit(worker): time.sleep(600) if worker.id == 1 else 1 / 0")
    server = serve("sample:handler", "--hooks", "hooks", "--graceful-timeout", 1)
    os.kill(int(server.ask("/sleep?for=0").text), signal.SIGKILL)
    server.wait_log("Replacing it")
    assert server.ask().status == 200
    server.wait_log("on_worker_exit took too long")
    assert server.stop() == 0 and "ZeroDivisionError" in server.log


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("hoks", "", "There is no module 'hoks'"),
        ("hooks.py", "", "Did you mean 'hooks'?"),
        ("hooks", "", "has none of the functions"),
        ("hooks", "def on_worker_stat(worker): pass", "Did you mean 'on_worker_start'?"),
        ("hooks", "def child_exit(server, worker): pass", "Here it is on_worker_exit(worker)"),
        ("hooks", "def on_worker_exit(server, worker): pass", "a function of one argument"),
        ("hooks", "def on_worker_start(worker): 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_mistake_stops_the_start_and_is_told_once(serve, write, name, source, message):
    write("hooks.py", source)
    server = serve("sample:handler", "--hooks", name, workers=2, wait=False)
    assert server.wait() == 1 and server.log.count(message) == 1


def test_the_prometheus_example_sums_counters_and_forgets_a_dead_worker_s_gauge(serve, tmp_path):
    shutil.copy(Path(__file__).parents[2] / "examples/metered.py", tmp_path)
    (directory := tmp_path / "metrics").mkdir()
    server = serve(
        "metered:app", "--hooks", "metered", workers=2, env={"PROMETHEUS_MULTIPROC_DIR": str(directory)}
    )
    for _ in range(5):
        server.ask()
    assert "\napp_workers 2.0" in server.ask("/metrics").text
    for count, pid in enumerate(server.workers(), 1):
        os.kill(pid, signal.SIGKILL)
        server.wait_log("Replacing it", count)
        until(lambda pid=pid: not (directory / f"gauge_livesum_{pid}.db").exists())
    until(lambda: "\napp_workers 2.0" in server.ask("/metrics").text)
    assert "\napp_requests_total 5.0" in server.ask("/metrics").text
