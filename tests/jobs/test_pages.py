"""The dashboard and both examples, in headless Chromium."""

import re
import sys
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from prefork.jobs import Queue, rules
from tests.jobs.support import Admin, Hand, on_sqlite
from tests.support import GUARD, need, until

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=GUARD * 1000)


@pytest.fixture(scope="module")
def browser():
    path = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A page on which any error of a script fails the test."""
    errors = []
    page = browser.new_page()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    yield page
    page.close()
    assert not errors


def test_the_progress_example_runs_cancels_and_follows_a_job_through_faults(launch, page, tmp_path):
    server = launch(EXAMPLES / "progress.py", command=[sys.executable], env={"PREFORK_BIND": "127.0.0.1:0"})
    page.goto(server.wait_listening().url)
    page.fill("#millions", "100")
    page.click("#run")
    expect(page.locator("#log")).to_contain_text("78,498 under 1,000,000")
    assert 0 < page.evaluate("bar.value") < 100

    job = Queue(f"sqlite:///{tmp_path}/prefork-jobs.db").get(page.url.partition("#")[2])
    assert server.reload()
    psutil.Process(int(job.worker.split(":")[-2])).kill()
    expect(page.locator("#log")).to_contain_text("Attempt 2")
    page.click("#cancel")
    expect(page.locator("#outcome")).to_have_text("Cancelled.")

    job.remove()
    page.reload()
    expect(page.locator("#outcome")).to_have_text("That job is gone.")
    page.fill("#millions", "1")
    page.click("#run")
    expect(page.locator("#outcome")).to_have_text("There are 78,498 primes.")
    assert page.evaluate("bar.value") == 100


def test_the_mail_example_fills_the_dashboard(launch, page):
    server = launch(EXAMPLES / "mail.py", command=[sys.executable], env={"PREFORK_ADMIN": "127.0.0.1:0"})
    admin, requests = Admin(server), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(admin.url)
    expect(page.locator("#workers .ready")).to_have_count(4)
    expect(page.locator("#jobs tr.active progress").first).to_be_visible()
    expect(page.locator("#jobs tr.complete").first).to_contain_text("delivered")
    expect(page.locator("#rate")).to_have_text(re.compile("^[1-9]"))
    assert all(url.startswith(admin.url) for url in requests)
    assert server.stop() == 0


@on_sqlite
def test_the_dashboard_shows_job_data_as_text_and_acts_on_jobs(queue, work, page):
    admin = Admin(work("--admin", "127.0.0.1:0", PREFORK_ADMIN_TOKEN="sesame"))
    broken, unknown = queue.enqueue("broken", MARKUP), queue.enqueue(MARKUP)
    hand = Hand(queue)
    hand.settle(rules.failed(hand.claim(tasks=[MARKUP])[0], "Boom"))
    running = queue.enqueue("gated", "never")
    page.goto(admin.url.replace("//", "//anyone:sesame@"))
    rows = page.locator("#jobs tr")
    expect(rows.first).to_contain_text("25% · Waiting")
    rows.first.get_by_text("Cancel").click()
    until(lambda: running.refresh().state == "cancelled")

    page.click("#states .failed")
    expect(rows).to_have_count(2)
    page.fill("#search", "valueerror")
    expect(rows).to_have_count(1)
    rows.locator("a").click()
    expect(page.locator("#job-error")).to_contain_text(f"raise ValueError(text[:40]) ValueError: {MARKUP}")
    expect(page.locator("#job-log")).to_have_text(MARKUP)
    assert page.locator("img").count() == 1  # the logo
    page.locator("#job").get_by_role("button", name="Retry").click()
    expect(page.locator("#job-log")).to_have_text(f"{MARKUP} {MARKUP}")
    page.on("dialog", lambda dialog: dialog.accept())
    page.locator("#job").get_by_role("button", name="Delete").click()
    expect(page.locator("#nothing")).to_have_text("No jobs match.")
    assert list(queue.get_many([broken.id, unknown.id])) == [unknown.id]

    page.click("#pause")
    expect(page.locator("#paused")).to_have_text("Paused: the whole queue")
    queue.named("quick").enqueue_many((f"n{number}",) for number in range(30))
    page.fill("#search", "")
    page.click("#states .queued")
    expect(rows).to_have_count(25)
    page.click("#older")
    expect(rows).to_have_count(5)
    expect(rows.last).to_contain_text("quick('n0')")


@on_sqlite
def test_a_page_of_another_origin_can_neither_read_nor_act(queue, work, serve, page):
    admin = Admin(work("--admin", "127.0.0.1:0"))
    page.goto(serve("tests.jobs.app:handler").url)
    attempt = "([url, options]) => fetch(url, options).then((response) => response.text(), () => 'blocked')"
    assert page.evaluate(attempt, [f"{admin.url}api/stats", {}]) == "blocked"
    page.evaluate(attempt, [f"{admin.url}api/pause", {"method": "POST", "mode": "no-cors"}])
    assert queue.paused() == []


def test_without_a_queue_the_dashboard_shows_workers_and_says_when_the_server_has_gone(serve, page):
    server = serve("tests.jobs.app:handler", "--admin", "127.0.0.1:0", workers=2)
    page.goto(Admin(server).url)
    expect(page.locator("#workers .ready")).to_have_count(2)
    expect(page.locator("#states")).to_be_hidden()
    assert server.stop() == 0
    expect(page.locator("#trouble")).to_have_text("The server does not answer.")
