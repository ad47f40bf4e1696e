"""`prefork jobs`."""

import json

import pytest
from click.testing import CliRunner

from prefork.cli import main
from tests.jobs.support import QUEUE, Hand, on_sqlite


@pytest.fixture
def jobs(url):
    def jobs(*arguments, code=0):
        result = CliRunner().invoke(main, ["jobs", *arguments, "--url", url], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return jobs


def test_jobs_are_added_listed_shown_and_changed(queue, jobs):
    first = jobs("enqueue", "mail", '"\\u001b[2Jann"', "--priority", "-3").strip()
    second = jobs("enqueue", "mail", "2").strip()
    assert Hand(queue).fail("Boom\x1b[2J") == first
    listing, shown = jobs("list"), jobs("show", first)
    assert [line.split()[:2] for line in listing.splitlines()[1:]] == [[second, "queued"], [first, "failed"]]
    assert "Traceback:\n  Trace" in shown
    assert "\x1b" not in listing + shown
    assert [job["priority"] for job in json.loads(jobs("list", "--search", "boom", "--json"))] == [-3]

    assert jobs("retry", "--state", "failed") == "Retried 1 job.\n"
    assert jobs("cancel", first, second) == "Cancelled 2 jobs.\n"
    assert "found: cancelled" in jobs("cancel", first, code=1)
    assert jobs("pause", "mail") == "Paused: mail\n"
    stats = json.loads(jobs("stats", "--json"))
    assert (stats["counts"]["cancelled"], stats["paused"]) == (2, ["mail"])
    assert jobs("stats").splitlines()[1].split() == ["mail", "0", "0", "0", "0", "0", "2"]
    assert jobs("remove", "--state", "cancelled") == "Removed 2 jobs.\n"
    assert "There is no job" in jobs("show", first, code=1)


@on_sqlite
def test_looking_at_a_store_that_does_not_exist_creates_none(jobs, tmp_path):
    assert "There are no jobs at" in jobs("stats", code=1)
    assert not list(tmp_path.iterdir())


def test_the_store_is_found_from_the_running_server(work, launch):
    work()
    client = launch("jobs", "enqueue", "doubled", 21, "--wait")
    assert client.wait() == 0
    assert client.log.splitlines()[-1] == "42"


def test_a_queue_named_in_the_settings_file_is_imported_and_checks_arguments(launch, write):
    write("prefork.toml", f'jobs = "{QUEUE}"')
    client = launch("jobs", "enqueue", "doubled")
    assert client.wait() == 1
    assert "do not fit doubled(number)" in client.log
