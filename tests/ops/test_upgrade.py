"""prefork itself is replaced under a running master. The last release comes out of this repository's history."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.ops.support import run, status
from tests.support import need, until

RELEASE = "e82b7ba"
ROOT = Path(__file__).parents[2]
APPS = """
    def handler(request):
        return "served"

    async def asynchronous(request):
        return "served"
"""
TASKS = """
    from prefork.jobs import Queue
    from prefork.jobs.stores.redis import scripts  # as a queue on Redis does, and that reads the Lua files

    queue = Queue("sqlite:///jobs.db")

    @queue.task
    def answer():
        return "done"
"""


def install_release(directory):
    directory.mkdir()
    archive = subprocess.check_output([need("git"), "archive", RELEASE, "prefork"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)


def install_this_version(directory):
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(ROOT / "prefork", directory / "prefork")


def crash_every_worker(server):
    """Returns once as many new ones are ready."""
    before = {each["pid"] for each in status(server)["workers"]}
    for pid in before:
        os.kill(pid, signal.SIGKILL)

    def replaced():
        ready = {each["pid"] for each in status(server)["workers"] if each["state"] == "ready"}
        return len(ready - before) == len(before)

    until(replaced, "the replacements")


# In site-packages, that release could not keep what only a worker imports. The changelog has the upgrade step.
@pytest.mark.parametrize(("place", "app"), [("checkout", "asynchronous"), ("site-packages", "handler")])
def test_a_master_of_the_last_release_refuses_this_version_and_serves_on(serve, write, tmp_path, place, app):
    write("app.py", APPS)
    install_release(tmp_path / place)
    server = serve(f"app:{app}", env={"PYTHONPATH": str(tmp_path / place)})
    install_this_version(tmp_path / place)

    with server.connect() as client:
        assert client.ask().text == "served"
        refusal = run(server.cwd, "reload")
        assert refusal.returncode == 1
        assert "a version of prefork that this master cannot drive. Restart it." in refusal.stderr
        assert client.ask().text == "served"
    crash_every_worker(server)
    assert server.ask().text == "served"

    assert run(server.cwd, "scale", 2).stdout.endswith("Running 2 workers.\n")
    assert run(server.cwd, "status").stdout.count(" ready ") == 2
    assert run(server.cwd, "stop").returncode == 0
    assert server.wait() == 0


def test_workers_are_replaced_whatever_becomes_of_the_installed_prefork(serve, write, tmp_path):
    write("app.py", APPS)
    write("tasks.py", TASKS)
    install_this_version(packages := tmp_path / "site-packages")
    jobs = ("--jobs", "tasks:queue", "--job-workers", 1)
    server = serve("app:asynchronous", *jobs, env={"PYTHONPATH": str(packages)})
    assert run(server.cwd, "scale", 2).returncode == 0  # So the template has got past making its copy.
    for file in (packages / "prefork").rglob("*.py"):
        file.write_text("raise ImportError('This is another version.')")
    shutil.rmtree(packages / "prefork" / "jobs")

    crash_every_worker(server)
    assert server.ask().text == "served"
    assert "done" in run(server.cwd, "jobs", "enqueue", "answer", "--wait").stdout
