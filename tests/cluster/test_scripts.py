"""Programs that run a cluster, each in a process of its own."""

import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support import is_gone, until

EXAMPLES = Path(__file__).parents[2] / "examples"
PYTHON = [sys.executable]
SCRIPT = """
    from prefork import Cluster
    print("the script runs")
    cluster = Cluster(run="beside:main", workers=2, graceful_timeout=0.5)
    cluster.on("message", lambda worker, _: print("pid", worker.pid))
    {}
    cluster.run()
    print("run has returned")
"""
BESIDE = """
    from prefork import current_worker
    def main():
        worker = current_worker()
        worker.send("here")
        while worker.id == 1:
            pass
        worker.wait()
"""


@pytest.fixture
def script(launch, write):
    def script(extra=""):
        write("elsewhere/beside.py", BESIDE)
        program = launch(write("elsewhere/script.py", SCRIPT.format(extra)), command=PYTHON)
        return program, [int(program.wait_log(r"pid (\d+)\n", count)[1]) for count in (1, 2)]

    return script


def test_the_script_runs_once_finds_modules_beside_it_and_stops_on_term(script):
    program, _ = script()
    assert program.stop() == 0
    assert program.log.count("the script runs") == program.log.count("run has returned") == 1


def test_workers_end_when_the_master_is_killed(script):
    program, pids = script()
    program.signal(signal.SIGKILL)
    until(lambda: all(map(is_gone, pids)))


@pytest.mark.parametrize(
    ("raising", "code"), [("sys.exit(4)", 4), ("(_ for _ in ()).throw(BaseException)", 1)]
)
def test_workers_end_when_the_master_raises(script, raising, code):
    program, pids = script(f"import signal, sys; signal.signal(signal.SIGUSR1, lambda *_: {raising})")
    program.signal(signal.SIGUSR1)
    assert program.wait() == code
    until(lambda: all(map(is_gone, pids)))


@pytest.mark.parametrize("preload", [False, True])
def test_a_script_that_is_its_own_app_is_told_how_to_mend_that(launch, write, preload):
    source = f"from prefork import Cluster\nCluster(run='one:main', workers=1, preload={preload}).run()"
    program = launch(write("one.py", source), command=PYTHON)
    assert program.wait() == 1 and "Move the app to a module of its own" in program.log


def test_the_rolling_example_restarts_and_rolls(launch, tmp_path):
    for name in ("rolling.py", "counting.py"):
        shutil.copy(EXAMPLES / name, tmp_path)
    server = launch("rolling.py", command=PYTHON, env={"PREFORK_BIND": "127.0.0.1:0"}).wait_listening()
    old = server.workers()
    server.signal(signal.SIGUSR2)
    server.wait_log("Worker 4 takes over from worker 2.\nEvery worker is new.")
    until(lambda: all(map(is_gone, old)))
    (tmp_path / "counting.py").write_text("import os; os._exit(9)")
    server.signal(signal.SIGUSR2)
    server.wait_log("the old workers stay")
    assert len(server.workers()) == 2


def test_the_broadcast_example_leaves_no_worker_with_a_stale_value(serve, tmp_path):
    shutil.copy(EXAMPLES / "broadcast.py", tmp_path)
    server = serve("broadcast:handler", workers=2)
    for value in (b"blue", b"green"):
        server.ask("/colour", "PUT", body=value)
        current = set()

        def both_have_it(value=value, current=current):
            if (reply := server.ask("/colour")).body == value:
                current.add(reply.headers["X-Worker"])
            return len(current) == 2

        until(both_have_it)
