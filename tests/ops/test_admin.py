"""Probes and metrics, which the master answers itself."""

import os
import signal
from contextlib import ExitStack

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefork.process.scoreboard import BOUNDS
from prefork.supervisor.reporting.meter import quantile
from tests.ops.support import ADMIN, JOBS, Traffic, ask_admin, connect_admin, metrics, release, status
from tests.support import is_gone, request_bytes, until


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module("sample:handler", *ADMIN)


def test_the_master_answers_while_every_process_under_it_is_busy(serve, gate):
    server = serve("sample:handler", *ADMIN)
    with server.connect() as served, server.connect() as queued:
        served.send(request_bytes(gate.path))
        server.wait_log("NOTE gated")
        queued.send(request_bytes())
        for pid in server.workers():
            os.kill(pid, signal.SIGSTOP)
        assert [ask_admin(server, path).status for path in ("/healthz", "/readyz")] == [200, 200]
        until(lambda: metrics(server)["queued_requests"] == 1)
        now = metrics(server)
        assert (now["busy_workers{pool=http}"], now["connections"]) == (1, 2)
        os.killpg(server.pid, signal.SIGCONT)
        gate.open()
        assert queued.read().status == 200
        assert metrics(server)["queue_duration_seconds_count"] == 1


def test_readyz_fails_until_the_app_has_loaded(serve, write, gate, tmp_path):
    write("app.py", release("any", f"open('{tmp_path}/gate').read(1)"))
    server = serve("app:app", *ADMIN, wait=False)
    assert [ask_admin(server, path).status for path in ("/healthz", "/readyz")] == [200, 503]
    gate.open()
    server.wait_listening()
    assert ask_admin(server, "/readyz").status == 200


def test_during_the_drain_delay_readyz_fails_and_requests_succeed(serve):
    server = serve("sample:handler", *ADMIN, "--drain-delay", "1h")
    server.signal(signal.SIGTERM)
    server.wait_log("Stopping in")
    assert [ask_admin(server, path).status for path in ("/healthz", "/readyz")] == [200, 503]
    assert server.ask().status == 200


def test_the_server_stops_when_the_drain_delay_is_over(serve):
    assert serve("sample:handler", *ADMIN, "--drain-delay", "100ms").stop() == 0


def test_totals_are_exact_over_200_recycles_and_a_kill_and_add_no_series(serve, ordinary):
    server = serve("sample:handler", *ADMIN, "--preload", "--max-requests", 1, workers=4, command=ordinary)
    first = last = metrics(server)
    descriptors = psutil.Process(server.pid).num_fds
    at_first = descriptors()
    with Traffic(server, longest_pause=0.005) as traffic:
        for recycles in range(10, 201, 10):
            server.wait_log("Recycling", recycles)
            before, last = last, metrics(server)
            assert all(last[name] >= n for name, n in before.items() if "_total" in name or "_bucket" in name)
    assert server.ask("/raise").status == 500

    def unused():  # One that has served a request is being recycled, and its end would count as that.
        return [
            each["pid"]
            for each in status(server, "--master", str(server.pid))["workers"]
            if each["state"] == "ready" and not each["requests"]
        ]

    os.kill(until(unused)[0], signal.SIGKILL)
    until(lambda: metrics(server)["restarts_total{pool=http,cause=crash}"] == 1)
    last = metrics(server)
    assert last.keys() == first.keys()
    assert (last["requests_total{status=200}"], last["requests_total{status=500}"]) == (
        len(traffic.answers),
        1,
    )
    assert last["request_duration_seconds_count"] == len(traffic.answers) + 1
    assert last["request_duration_seconds_bucket{le=+Inf}"] == len(traffic.answers) + 1
    assert last["restarts_total{pool=http,cause=requests}"] >= 190
    until(lambda: descriptors() <= at_first + 1, "the master to let go of the dead")


def test_a_crash_while_draining_is_logged(serve, gate):
    server = serve("sample:handler")
    (old,) = server.workers()
    with server.connect() as client:
        client.send(request_bytes(gate.path))
        server.wait_log("NOTE gated")
        assert server.reload()
        os.kill(old, signal.SIGKILL)
        server.wait_log(rf"\(pid {old}\) was killed by SIGKILL while draining")


def test_a_timeout_counts_as_a_503_and_a_restart(serve, gate):
    server = serve("sample:handler", *ADMIN, "--timeout", "300ms")
    assert server.ask(gate.path).status == 503
    until(lambda: metrics(server)["restarts_total{pool=http,cause=timeout}"] == 1)
    assert metrics(server)["requests_total{status=503}"] == 1


def test_jobs_are_counted_across_a_reload_and_apart_from_requests(serve, write):
    write("app.py", JOBS)
    server = serve("app:app", *ADMIN, "--jobs", "app:queue", "--job-workers", 1)
    old = server.workers()
    for _ in range(3):
        server.ask("/?for=0")
    until(lambda: metrics(server).get("jobs{state=complete}") == 3)
    assert server.reload()
    until(lambda: all(map(is_gone, old)))
    now = metrics(server)
    assert (now["job_runs_total"], now["request_duration_seconds_count"]) == (3, 3)
    assert now["reloads_total{outcome=succeeded}"] == 1


def test_stalled_callers_do_not_keep_a_probe_out(server):
    with ExitStack() as stack:
        for start in [b"G", b"GET /metrics HTTP/1.1\r\nHo", request_bytes("/metrics")] * 30:
            stack.enter_context(connect_admin(server)).send(start)
        assert ask_admin(server, "/healthz").text == "ok\n"


def test_a_request_may_arrive_in_pieces(server):
    with connect_admin(server) as client:
        for piece in (b"GE", b"T /rea", b"dyz?verbose HTTP/1.0\r", b"\n\r\n"):
            client.send(piece)
            assert ask_admin(server, "/healthz").status == 200  # The master has had a turn.
        assert client.read().text == "ok\n"


@pytest.mark.parametrize(
    ("request_", "start", "end"),
    [
        (request_bytes("/healthz", "HEAD"), b"HTTP/1.1 200", b"\r\n\r\n"),
        (request_bytes("/metrics", "POST", body=bytes(100_000)), b"HTTP/1.1 405", b"Method Not Allowed\n"),
        (b"GET /healthz HTTP/1.1\r\nno colon\r\n\r\n", b"HTTP/1.1 400", b"is malformed.\n"),
    ],
    ids=["HEAD", "POST", "malformed"],
)
def test_other_requests_get_the_usual_answers(server, request_, start, end):
    with connect_admin(server) as client:
        answer = client.send(request_).rest()
    assert answer.startswith(start) and answer.endswith(end)


def test_other_paths_reach_the_dashboard_and_are_not_counted(server):
    assert (
        ask_admin(server, "/", "GET", {"Host": "localhost"}).headers["content-type"].startswith("text/html")
    )
    assert metrics(server)["request_duration_seconds_count"] == 0


@given(st.lists(st.floats(0, 30), min_size=1), st.sampled_from([0.5, 0.75]))
def test_a_quantile_lies_in_the_bucket_of_the_true_one(times, share):
    buckets = list(zip((-1, *BOUNDS), (*BOUNDS, 99), strict=True))
    estimate = quantile([sum(low < each <= high for each in times) for low, high in buckets], share)
    true = sorted(times)[-int(-share * len(times) // 1) - 1]
    low, high = next((low, high) for low, high in buckets if true <= high)
    assert low < estimate <= high
