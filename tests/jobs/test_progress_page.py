"""examples/progress, and the script in docs/jobs-http.md as it is printed, in Chromium and Firefox."""

import re
import sys
from pathlib import Path

import psutil
import pytest

from prefork.jobs import Queue
from tests.jobs.browser import SlowLine
from tests.jobs.support import free_port

ROOT = Path(__file__).parents[2]


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def example(launch, url):
    def start(port=0, url=url):
        env = {"PREFORK_BIND": f"127.0.0.1:{port}", "PREFORK_JOBS_URL": url}
        return launch(ROOT / "examples/progress.py", command=[sys.executable], env=env).wait_listening()

    return start


def run(page, millions):
    page.fill("#millions", millions)
    page.click("#run")


def test_a_bad_number_is_refused(example, queue):
    server = example()
    for text in ("abc", "", "0", "101", "1.5", "nan", "inf", "1" * 400):
        reply = server.ask(f"/run?millions={text}", "POST")
        assert (reply.status, "from 1 to 100" in reply.text) == (400, True)
    assert list(queue.jobs()) == []


def test_the_page_shows_the_job_in_its_address_and_no_other(example, queue, page):
    with SlowLine(example().port, delay=0.4) as line:
        page.open(line.url)
        run(page, "100")
        page.see("#log", "78,498 under 1,000,000")
        page.click("#cancel")
        page.see("#outcome", "Cancelled.")
        run(page, "2.0")
        page.see("#outcome", "There are 148,933 primes.")
        page.see("#log", "148,933 under 2,000,000")
        assert page.texts("#log")[0].splitlines()[::2] == [
            "Attempt 1: counting the primes under 2 million",
            "148,933 under 2,000,000",
        ]
        page.reload()
        page.see("#subject", "Under 2 million")
        assert page.run("return millions.value") == "2"

        queue.pause()
        old, new = queue.enqueue("count_primes", 7), queue.enqueue("count_primes", 8)
        for job in (old, new):
            page.open(f"{line.url}#{job.id}")
            page.see("#subject", f"Under {job.args[0]} million")
        page.click("#cancel")
        page.see("#outcome", "Cancelled.")
        assert (old.refresh().state, new.refresh().state) == ("queued", "cancelled")
        page.open(f"{line.url}#{old.id}.")
        page.see("#outcome", "There is no such job.")
        page.open(f"{line.url}#{old.id}")
        page.see("#outcome", "Waiting for a worker")
        old.remove()
        page.see("#outcome", "That job is gone.")


def test_the_page_follows_a_job_through_a_reload_and_a_crash(example, queue, page):
    server = example()
    page.open(server.url)
    run(page, "100")
    page.see("#log", "Attempt 1")
    psutil.Process(int(next(queue.jobs()).worker.split(":")[-2])).kill()
    page.see("#log", "Attempt 2")
    assert server.reload()
    queue.cancel(next(queue.jobs()).id)
    page.wait(lambda: page.texts("#outcome")[0].startswith(("Cancelled.", "There are")), "the end")


def test_both_scripts_wait_for_a_server_or_store_that_is_down(example, own_redis, launch, page):
    queue, port = Queue(own_redis.url), free_port()
    queue.pause()
    server = example(port, own_redis.url)
    proxy = launch("proxy", "--bind", "127.0.0.1:0", "--workers", 1, "--route", f"/=127.0.0.1:{port}")
    page.open(proxy.wait_listening().url)
    run(page, "1")
    page.see("#outcome", "Waiting for a worker")
    job = next(queue.jobs())

    own_redis.kill()
    page.reload()
    page.see("#trouble", "The job store cannot be used at the moment. Trying again")
    own_redis.start()
    page.see("#outcome", "Waiting for a worker")

    snippet = re.search(r"```js\n(.*?)```", (ROOT / "docs/jobs-http.md").read_text(), re.S)[1]
    page.run(f"window.said = []; const say = (text) => said.push(text); {snippet} window.follow = follow")
    page.run("follow(arguments[0])", job.id)
    assert server.stop() == 0
    page.see("#trouble", "The server cannot be reached. Trying again")
    page.wait(lambda: "cannot be reached" in page.run("return said.join()"), "the snippet to notice")
    page.click("#cancel")
    page.see("#refusal", "The job may not have been cancelled.")

    example(port, own_redis.url)
    queue.resume()
    page.see("#outcome", "There are 78,498 primes.")
    assert page.texts("#trouble, #refusal") == ["", ""]
    page.wait(lambda: page.run("return said.at(-1)") == "complete", "the snippet to finish")
    assert "gone" not in page.run("return said.join()")
    page.run("follow(arguments[0])", "0" * 40)
    page.wait(lambda: page.run("return said.at(-1)") == "The job is gone.", "the snippet to give up")
