"""Periodic jobs: when the ticks are, and that each makes one job."""

import json
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from prefork.jobs import schedules
from prefork.jobs.schedules import Timing
from tests.support import until

PARIS = ZoneInfo("Europe/Paris")


def ticks(cron, start, count):
    timing, now = Timing.of(cron, None, "Europe/Paris"), start.replace(tzinfo=PARIS).timestamp()
    return [
        datetime.fromtimestamp(now := timing.after(now), PARIS).strftime("%d %H:%M%z")[:-2]
        for _ in range(count)
    ]


def test_a_time_of_day_comes_once_on_the_days_when_the_clocks_change():
    assert ticks("30 2 * * *", datetime(2027, 3, 27), 3) == ["27 02:30+01", "28 03:00+02", "29 02:30+02"]
    assert ticks("30 2 * * *", datetime(2027, 10, 31), 2) == ["31 02:30+02", "01 02:30+01"]
    assert ticks("30 2 * * *", datetime(2027, 10, 31, 2, 10, fold=1), 1) == ["01 02:30+01"]
    assert ticks("30 * * * *", datetime(2027, 10, 31, 2), 2) == ["31 02:30+02", "31 02:30+01"]


def periodic(queue, **options):
    return {"report": queue.task(name="report", **options)(lambda: None).periodic()}


def go_back(queue, seconds):
    (timer,) = queue.store.timers()[1]
    plan = json.loads(timer.plan)
    queue.store.set_timer(timer.task, timer.plan, json.dumps(plan | {"next_at": plan["next_at"] - seconds}))


def test_many_missed_ticks_make_one_job_even_if_two_hosts_see_them(queue, monkeypatch):
    tasks = periodic(queue, every=1e7, overlap=True)
    schedules.fire(queue.store, tasks)
    assert list(queue.jobs()) == []
    go_back(queue, 5e7)
    seen_by_both = queue.store.timers()
    with monkeypatch.context() as patch:
        patch.setattr(queue.store, "timers", lambda: seen_by_both)
        for _ in range(2):
            schedules.fire(queue.store, tasks)
    schedules.fire(queue.store, tasks)
    (job,), (schedule,) = queue.jobs(), queue.schedules()
    assert (schedule.last_job, schedule.last_at) == (job.id, job.created_at)
    assert 0 < schedule.next_at - job.created_at <= 1e7


@pytest.mark.parametrize(("overlap", "jobs"), [(False, 1), (True, 2)])
def test_a_tick_is_skipped_while_the_last_job_is_unfinished(queue, overlap, jobs):
    tasks = periodic(queue, every=1e7, overlap=overlap)
    schedules.fire(queue.store, tasks)
    for _ in range(2):
        go_back(queue, 1e7)
        schedules.fire(queue.store, tasks)
    assert queue.counts()["queued"] == jobs


def test_two_servers_share_the_ticks_and_a_reload_changes_or_ends_them(queue, work, write):
    def deploy(options):
        write(
            "ticking.py",
            f"from prefork.jobs import Queue\nqueue = Queue()\n@queue.task({options})\ndef tick(): pass",
        )

    deploy("every=0.25")
    servers = [work(app="ticking:queue") for _ in range(2)]
    until(lambda: queue.counts()["complete"] >= 5)
    slots = [job.created_at // 0.25 for job in queue.jobs()]
    assert len(set(slots)) == len(slots)
    assert servers.pop().stop() == 0
    deploy("cron='0 3 1 1 *', timezone='Asia/Tokyo'")
    assert servers[0].reload()
    until(lambda: [each.timing for each in queue.schedules()] == [("0 3 1 1 *", None, "Asia/Tokyo")])
    deploy("")
    assert servers[0].reload()
    until(lambda: not queue.schedules())
    assert not re.search("ERROR|Traceback", servers[0].log)
