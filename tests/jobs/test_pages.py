"""The dashboard, in Chromium and Firefox.

No worker has the task `mail`, so its jobs move only when a test moves them. A test that must know that the
page has had its chance to go wrong waits for some later change to show.
"""

import sys
import threading
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from prefork.jobs import rules
from tests.jobs.browser import SlowLine
from tests.jobs.support import Admin, free_port
from tests.support import request_bytes

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def server(work):
    return work("--admin", "127.0.0.1:0")


@pytest.fixture
def admin(server):
    return Admin(server)


def row(job):
    return f"#jobs tr:has([href='#{job.id}'])"


def states(*jobs):
    return [job.refresh().state for job in jobs]


def test_rows_hold_still_on_a_busy_queue_and_a_kill_asks_first(queue, mail, hand, admin, page):
    jobs = mail.enqueue_many([("ann",), ("bob",)])
    hand.claim(2, quick=["mail"])
    page.open(admin.url)
    page.point_at(f"{row(jobs[1])} .cancel")

    calm = threading.Event()

    def keep_busy():
        while not calm.wait(0.05):
            queue.enqueue("broken", "noise")

    (busy := threading.Thread(target=keep_busy)).start()
    try:
        page.see("#failures", "noise")
        page.see("#latest")
        page.click()
        page.see("#question", "Kill this running job?")
        page.see("#question", "mail('bob')")
        assert states(*jobs) == ["active", "active"]
        page.click("#agree")
        page.wait(lambda: states(*jobs) == ["active", "cancelled"], "the kill")
        page.click("#latest")
        page.see("#jobs", "noise")
    finally:
        calm.set()
        busy.join()


def test_a_button_that_has_just_moved_ignores_a_press(queue, mail, admin, page):
    old = mail.enqueue("ann")
    page.open(admin.url)
    page.ready(f"{row(old)} .cancel")
    page.run("""
      const pressTop = () => document.querySelector("#jobs .cancel").click();
      new MutationObserver(pressTop).observe(document.getElementById("jobs"), { childList: true });
    """)
    new = mail.enqueue("bob")
    page.ready(f"{row(new)} .cancel")
    assert states(old, new) == ["queued", "queued"]


def test_an_action_applies_once_and_only_to_what_was_seen(queue, mail, hand, admin, page):
    failed = mail.enqueue("ann")
    hand.fail()
    first, second = mail.enqueue_many([("bob",), ("cat",)])
    page.open(f"{admin.url}?state=queued")
    page.double_click(f"{row(second)} .cancel")
    page.see(row(second), "Cancelled")
    page.double_click("#pause")
    page.see("#paused", "the whole queue")
    page.ready("#pause")
    assert (states(first, second), queue.paused()) == (["queued", "cancelled"], ["*"])
    assert not page.texts("#news p, #question")
    page.click("#pause")
    page.see("#pause", "Pause queue")

    page.click("#states .failed")
    page.click(f"{row(failed)} .retry")
    page.see("#question", "Run this failed job again?")
    first.cancel()
    failed.retry()
    hand.complete()
    page.click("#agree")
    page.see("#news [role=alert]", "is now complete. Nothing was done.")
    assert page.is_in_view("#news [role=alert]")
    assert states(failed) == ["complete"]


def test_the_keyboard_holds_its_row_and_space_in_a_job_only_scrolls(queue, mail, hand, admin, page):
    job = mail.enqueue("ann")
    claim = hand.one()
    for number in range(50):
        queue.store.append_log(claim, f"Line {number}", 100)
    page.resize(1280, 500)
    page.open(admin.url)
    page.focus(f"{row(job)} a")
    newer = mail.enqueue("bob")
    page.see("#latest")
    assert not page.texts(row(newer))
    page.press(Keys.ENTER)
    page.see("#job-log", "Line 49")
    page.press(Keys.SPACE)
    page.wait(lambda: page.run("return document.getElementById('job').scrollTop"), "the panel to scroll")
    assert not page.texts("#question")

    page.press(Keys.ESCAPE)
    page.count("#job", 0)
    page.press(Keys.TAB, Keys.ENTER)
    page.see("#question", "mail('ann')")
    page.ready("#agree")
    page.press(Keys.ENTER)
    page.count("#question", 0)
    page.ready(f"{row(job)} .cancel")
    assert states(job) == ["active"]
    page.press(Keys.ENTER)
    page.ready("#agree")
    page.press(Keys.TAB, Keys.ENTER)
    page.see(row(job), "Cancelled")


def test_a_group_of_failures_a_selection_and_a_filter_are_each_one_action(queue, mail, hand, admin, page):
    jobs = mail.enqueue_many((number,) for number in range(1203))
    errors = [f"LookupError: no user {number}" for number in range(1200)] + ["Boom"] * 3
    claims = hand.claim(1203, quick=["mail"])
    hand.settle(*(rules.failed(claim, error) for claim, error in zip(claims, errors, strict=True)))
    with SlowLine(admin.port) as line:
        page.open(line.url)
        page.see("#failures button:first-child", "1,200")
        page.click("#failures button")
        page.see("#jobs tr:first-child", "no user 1199")
        page.click("#retry-many")
        page.see("#question", "Retry 1,200 jobs?")
        line.flowing.clear()
        page.click("#agree")
        page.see("#working", "Retrying: 0 of 1,200 jobs")
        page.click("#stop")
        line.flowing.set()
        page.see("#news", "of 1,200 jobs, and then you stopped it.")
        left = queue.counts()["failed"] - 3
        page.click("#retry-many")
        page.click("#agree")
        page.see("#news", f"Retried {left:,} jobs.")
    assert (queue.counts()["queued"], queue.counts()["failed"]) == (1200, 3)

    page.open(f"{admin.url}?state=failed")
    for job in jobs[-2:]:
        page.click(f"{row(job)} input")
    page.click("#remove-many")
    page.see("#question", "Delete 2 jobs?")
    page.click("#agree")
    page.see("#news", "Deleted 2 jobs.")
    assert list(queue.jobs("failed")) == [jobs[-3]]


def test_the_address_holds_the_filter_the_page_and_the_job(queue, mail, admin, page):
    jobs = mail.enqueue_many((f"user{number}", None) for number in range(50))
    page.open(admin.url)
    page.click("#states .queued")
    page.fill("#search", "mail('user")
    page.wait(lambda: "search=" in page.driver.current_url, "the search")
    page.ready("#jobs a")
    page.click("#older")
    page.see(row(jobs[0]))
    page.reload()
    page.see(row(jobs[0]))
    assert page.texts("#heading, #older[aria-disabled=true]") == ["Jobs: queued", "Older"]
    page.click("#newer")
    page.see(row(jobs[49]))
    for job, text in ((jobs[7], "mail('user7', None)"), (jobs[3], jobs[3].id[:14])):
        page.fill("#search", text)
        page.wait(lambda job=job: page.texts("#jobs a") == [f"mail({job.args[0]!r}, None)"], text)

    page.click("#jobs a")
    page.see("#job-facts", "Waiting for a worker that has the task mail")
    jobs[3].remove()
    page.see("#job-absent", "There is no such job.")
    page.reload()
    page.see("#nothing", "No jobs match.")
    page.see("#job-absent", "There is no such job.")


def test_any_task_can_be_paused_and_an_unknown_one_is_warned_of(queue, admin, page):
    page.open(f"{admin.url}?task=quik")
    page.click("#pause")
    page.see("#news [role=alert]", "No job or live worker has a task called quik.")
    page.open(admin.url)
    page.see("#paused", "quik")
    options = page.run("return [...document.getElementById('task').options].map((each) => each.text)")
    assert {"quick", "quik · paused · unknown"} <= set(options)
    page.focus("#task")
    page.press("quik")
    page.see("#pause", "Resume quik")
    page.click("#pause")
    page.wait(lambda: not queue.paused(), "the resumption")


def test_a_job_is_shown_as_text_with_its_runs_apart_and_true_times(queue, work, page):
    admin = Admin(work("--admin", "127.0.0.1:0", workers=2, PREFORK_ADMIN_TOKEN="sesame"))
    broken = queue.named("broken").options(attempts=2).enqueue(MARKUP)
    running = queue.enqueue("gated", "never")
    join = queue.named("total").options(after=[running]).enqueue()
    page.before_each_load("""() => {
      const True = Date, now = () => True.now() + 5 * 3600e3;
      window.Date = Object.assign(function (time) { return new True(time ?? now()); }, { now });
    }""")
    page.open(admin.url.replace("//", "//anyone:sesame@"))
    page.see(row(running), "25%")
    assert not any(" h" in text for text in page.texts("#jobs .took, #jobs .added"))
    page.see(row(join), "Waiting for 1 of the 1 jobs before it")
    page.click(f"{row(broken)} a")
    page.count("#job-log .run", 2)
    page.see("#job-error", f"ValueError: {MARKUP}")
    assert [line.split(" · ")[0] for line in page.texts("#job-log")[0].splitlines() if line] == [
        *("Run 1", MARKUP, "Run 2", MARKUP)
    ]
    assert len(page.texts("img")) == 1  # the logo


def test_at_390_px_jobs_can_be_told_apart_and_acted_on(mail, admin, page):
    job = mail.enqueue("user1234@example.com", "Welcome aboard")
    page.resize(390, 700)
    page.open(admin.url)
    page.point_at(f"{row(job)} .cancel")
    assert page.is_in_view(f"{row(job)} .cancel")
    clipped = "(each) => each.scrollWidth > each.clientWidth || each.scrollHeight > each.clientHeight + 1"
    assert not page.run(f"return [...document.querySelectorAll('#jobs .call, #list')].some({clipped})")
    assert page.run("return document.documentElement.scrollWidth <= innerWidth")
    page.click()
    page.see(row(job), "Cancelled")


def test_a_stop_and_a_restart_behind_the_proxy_are_in_view(mail, work, launch, page):
    oldest, *_ = mail.enqueue_many([()] * 25)
    address = f"127.0.0.1:{free_port()}"
    server = work("--admin", address, PREFORK_ADMIN_TOKEN="sesame")
    proxy = launch("proxy", "--bind", "127.0.0.1:0", "--workers", 1, "--route", f"/ops={address} strip")
    page.resize(1280, 600)
    page.open(proxy.wait_listening().url.replace("//", "//anyone:sesame@") + "/ops")
    page.point_at(f"{row(oldest)} .cancel")
    assert server.stop() == 0
    page.see("#stale", "The server does not answer")
    page.count("#list.stale, #states.stale, #master.stale", 3)
    assert page.is_in_view("#stale")
    assert "Running" not in page.texts("header")[0]
    page.click()
    page.see("#news [role=alert]", "Could not cancel mail()")

    work("--admin", address, PREFORK_ADMIN_TOKEN="sesame")
    page.count("#stale, .stale", 0)
    assert page.is_in_view("#news [role=alert]")
    assert states(oldest) == ["queued"]


def test_on_a_slow_line_under_a_prefix_old_rows_are_owned_up_to(queue, mail, hand, admin, page):
    failed = mail.enqueue("ann")
    hand.fail()
    queued = mail.enqueue("bob")
    with SlowLine(admin.port, delay=0.1, prefix=b"/ops") as line:
        page.open(f"{line.url}ops?state=queued")
        page.see(row(queued))
        line.flowing.clear()
        page.click("#states .failed")
        page.count("#jobs[inert]", 1)
        page.see("#stale", "Waiting for the server.")
        line.flowing.set()
        page.ready(f"{row(failed)} .retry")
        page.count("#stale", 0)
        assert len(page.texts("#jobs tr")) == 1


def test_a_server_shows_the_traffic_that_it_had_before_the_page_was_opened(serve, page, write, tmp_path):
    write(
        "slow.py",
        """
        import os, time

        def handler(request):
            print("Entered")
            while not os.path.exists("gate"):
                time.sleep(0.01)
            return "ok"
        """,
    )
    server = serve("slow:handler", "--admin", "127.0.0.1:0", "--max-queue", 2)
    admin, clients = Admin(server), [server.connect().send(request_bytes())]
    server.wait_log("Entered")
    clients += [server.connect().send(request_bytes()) for _ in range(6)]
    page.wait(lambda: admin.json("/api/history")["steps"][-1]["queue"], "a queue")
    page.wait(lambda: admin.json("/api/status")["requests"], "a refusal")
    (tmp_path / "gate").touch()
    refused = [client.read().status for client in clients].count(503)
    page.open(admin.url)
    page.see("#refusals", f"{refused} queue full")
    page.see("#requests", f"{refused} with 5xx")
    page.see("#latency i.plain:not([style='height: 0px;'])")
    assert "Up to 0" not in page.texts("#waiting")[0]
    page.count("#workers .ready", 1)
    assert not page.texts("#states, #list")


def test_schedules_show_their_next_and_last_run(work, write, page):
    write(
        "timed.py",
        """
        from prefork.jobs import Queue

        queue = Queue()
        queue.task(name="often", every=1)(lambda: None)
        queue.task(name="seldom", cron="0 3 29 2 *", timezone="Asia/Tokyo")(lambda: None)
        """,
    )
    page.open(Admin(work("--admin", "127.0.0.1:0", app="timed:queue")).url)
    page.see("#schedules", "never\t0 3 29 2 * (Asia/Tokyo)")
    page.see("#schedules tr:last-child", "seldom\tin ")
    page.click("#schedules [href]")
    page.see("#job-call", "often()")


def test_a_page_of_another_origin_can_neither_read_nor_act(queue, admin, serve, page):
    page.open(serve("tests.jobs.app:handler").url)
    attempt = "return fetch(...arguments).then((response) => response.text(), () => 'blocked')"
    assert page.run(attempt, f"{admin.url}api/stats") == "blocked"
    page.run(attempt, f"{admin.url}api/pause", {"method": "POST", "mode": "no-cors"})
    assert queue.paused() == []


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_the_mail_example_fills_the_dashboard(launch, page):
    server = launch(EXAMPLES / "mail.py", command=[sys.executable], env={"PREFORK_ADMIN": "127.0.0.1:0"})
    page.open(Admin(server).url)
    page.count("#workers .ready", 4)
    page.see("#jobs tr.active progress")
    page.see("#jobs tr.complete", "delivered")
    assert server.stop() == 0
