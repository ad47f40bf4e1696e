"""The master's history of a server's traffic."""

from collections import Counter

from prefork.lending.refusals import Cause
from prefork.process.scoreboard import BOUNDS
from prefork.supervisor.reporting.history import Period, Reading
from tests.jobs.support import Admin


def reading(at):
    """Of a server that answers ten requests a second, each in 50 to 100 ms, and refuses one."""
    latency = [10 * at * (bound == 0.1) for bound in (*BOUNDS, None)]
    return Reading(at, 11 * at, at, Counter({Cause.QUEUE_FULL: at}), latency, [0] * len(latency))


def test_a_period_keeps_only_its_span_and_gives_each_step_its_own_share():
    period = Period(20, 5, reading(0))
    for now in range(1003):
        if period.is_due(now):
            period.begin_step(reading(now))
        period.note_queue(7 if now == 992 else 1)
    steps = period.describe(reading(1002), wall_clock=5002)
    assert [(step["time"], step["requests"], step["queue"]) for step in steps] == [
        (4985, 55, 1),
        (4990, 55, 7),
        (4995, 55, 1),
        (5000, 22, 1),
    ]
    assert steps[0]["refusals"] == {"queue_full": 5}
    assert 0.05 < steps[0]["p50"] < steps[0]["p99"] <= 0.1
    assert steps[0]["wait_p99"] is None


def test_the_history_is_there_when_first_asked_for_and_outlives_a_reload(serve):
    server = serve("sample:wsgi", "--admin", "127.0.0.1:0")
    assert [server.ask().status for _ in range(20)] == [200] * 20
    assert server.reload()
    admin = Admin(server)
    for span, step in ((1, 5), (3600, 60), (999_999, 1200)):
        history = admin.json(f"/api/history?span={span}")
        assert (history["step"], sum(each["requests"] for each in history["steps"])) == (step, 20)
    assert "span" in admin.json("/api/history?span=x", status=400)["error"]
