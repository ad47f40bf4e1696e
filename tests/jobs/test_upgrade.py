"""Stores that the release of format 1 really made. Its code comes out of this repository's history."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import apsw
import pytest

from prefork.jobs import STATES
from prefork.jobs.stores import sqlite_path
from tests.jobs.support import on_sqlite
from tests.support import GUARD, need

RELEASE = "e82b7ba"
HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def old_code(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format1")
    archive = subprocess.check_output([need("git"), "archive", RELEASE, "prefork"], cwd=HERE.parent.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    return directory


@pytest.fixture
def old(old_code, url):
    """That release's process, still connected, and the jobs that it made."""
    command = [sys.executable, "-P", HERE / "format1.py", url, "3000"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={"PYTHONPATH": str(old_code)}, text=True, **pipes) as process:
        jobs = json.loads(process.stdout.readline())
        assert process.stdout.readline() == "ready\n"
        yield process, jobs


def assert_whole(queue, jobs):
    assert {job["state"] for job in jobs} == set(STATES)
    for expected in jobs:
        job = queue.get(expected["id"])
        assert (job.details() | {"log": job.log()}).items() >= expected.items()
    assert (queue.paused(), queue.counts("paused")["queued"]) == (["paused"], 3000)


def test_every_job_opens_whole_the_old_release_is_shut_out_and_the_work_goes_on(queue, old, work, runs):
    process, jobs = old
    assert_whole(queue, jobs)
    refusals = process.communicate("go\n")[0].splitlines()
    assert len(refusals) == 7
    assert all("cannot be used" in each or "Upgrade prefork" in each for each in refusals)
    assert all("Upgrade prefork" in each for each in refusals[1:])
    assert_whole(queue, jobs)

    by_name = {job["args"][0]: queue.get(job["id"]) for job in jobs}
    assert (
        queue.task(name="quick", unique=True)(lambda name, seconds=0: None).enqueue("unique")
        == by_name["unique"]
    )
    assert queue.retry(by_name["failed"].id, by_name["retrying"].id) == 2
    work()
    for name in ("unique", "failed", "retrying", "queued", "active"):
        assert (by_name[name].wait(GUARD), by_name[name].attempts) == (name, 1)
    assert runs.names()[0] == "unique"


KILLED_MIDWAY = """
import apsw, os, signal, sys
from prefork.jobs import Queue

def trace(cursor, statement, bindings):
    if sys.argv[2] in statement:
        os.kill(os.getpid(), signal.SIGKILL)
    return True

apsw.connection_hooks.append(lambda db: db.set_exec_trace(trace))
Queue(sys.argv[1]).counts()
"""


@on_sqlite
def test_a_kill_in_the_middle_of_the_upgrade_leaves_format_1_whole(queue, url, old):
    process, jobs = old
    process.communicate()
    for statement in ("ADD COLUMN key", "CREATE INDEX keyed_line", "CREATE VIEW workers", "COMMIT"):
        killed = subprocess.run([sys.executable, "-c", KILLED_MIDWAY, url, statement], cwd=HERE.parent.parent)
        assert killed.returncode == -signal.SIGKILL
        db = apsw.Connection(sqlite_path(url))
        assert (db.pragma("user_version"), db.execute("SELECT count(*) FROM jobs").get) == (
            1,
            3000 + len(jobs),
        )
        db.close()
    assert_whole(queue, jobs)
    assert apsw.Connection(sqlite_path(url)).pragma("integrity_check") == "ok"
