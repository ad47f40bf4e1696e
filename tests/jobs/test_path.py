"""--jobs-path, in front of each kind of app."""

import json

import psutil
import pytest

from prefork.jobs import Queue
from tests.jobs.support import QUEUE, on_sqlite
from tests.support import GUARD, request_bytes, until


@pytest.fixture
def site(serve, url):
    def site(app="wsgi", *flags, url=url):
        jobs = ("--jobs", QUEUE, "--job-workers", 1, "--jobs-path", "/jobs")
        return serve(f"tests.jobs.app:{app}", *jobs, *flags, env={"PREFORK_JOBS_URL": url})

    return site


def events(client, job):
    response = client.send(request_bytes(f"/jobs/{job.id}/events")).begin()
    assert (response.status, response.headers["content-type"]) == (200, "text/event-stream")
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


@on_sqlite
@pytest.mark.parametrize("app", [("wsgi",), ("handler", "--threads", 2), ("asgi",)], ids=lambda app: app[0])
def test_many_streams_follow_a_job_to_its_end_while_the_app_serves(queue, site, runs, app):
    server = site(*app)
    job = queue.enqueue("gated", "secret")
    runs.pid("secret")
    clients = [server.connect() for _ in range(30)]
    streams = [events(client, job) for client in clients]
    waiting = {"id": job.id, "state": "active", "progress": 25, "message": "Waiting"}
    assert [next(stream) for stream in streams] == [waiting | {"result": None, "error": None}] * 30
    for method, path in (
        ("GET", "/"),
        ("POST", "/jobs"),
        ("POST", "/jobs/new"),
        ("GET", f"/jobs/{job.id}/pdf"),
    ):
        assert server.ask(path, method).text == f"app: {method} {path}"
    runs.open("secret")
    job.wait(GUARD)
    assert [list(stream) for stream in streams] == [[job.status()]] * 30
    assert json.loads(clients[0].ask(f"/jobs/{job.id}").body) == job.status()


def test_unknown_crashed_cancelled_and_removed_jobs_all_end_the_wait(queue, site, runs):
    server = site()
    crashed = queue.named("suicide").options(attempts=1).enqueue("secret")
    *_, last = events(server.connect(), crashed)
    assert (last["state"], last["error"]) == ("failed", "The worker was killed by SIGKILL.")

    running = queue.enqueue("gated", "secret")
    stream = events(server.connect(), running)
    reply = server.ask(f"/jobs/{running.id}", "DELETE")
    assert json.loads(reply.body)["state"] == [*stream][-1]["state"] == "cancelled"
    assert "secret" not in reply.text

    removed = queue.named("quick").options(delay=60).enqueue("a")
    stream = events(server.connect(), removed)
    removed.remove()
    assert [event["state"] for event in stream] == ["delayed"]
    for job_id in (removed.id, crashed.id[:-1], "%ff%00", "x" * 5000):
        for method, rest in (("GET", ""), ("DELETE", ""), ("GET", "/events")):
            assert server.ask(f"/jobs/{job_id}{rest}", method).status == 404


@on_sqlite
def test_a_reload_ends_a_stream_cleanly_and_the_next_worker_carries_on(queue, site, runs):
    server = site()
    job, client = queue.enqueue("gated", "a"), server.connect()
    stream = events(client, job)
    assert server.reload()
    assert all(event["state"] != "complete" for event in stream)
    stream = events(client, job)
    runs.open("a")
    assert [*stream][-1]["state"] == "complete"


@on_sqlite
def test_nothing_is_left_running_for_a_client_that_has_gone(queue, site):
    server = site()
    job = queue.named("quick").options(delay=600).enqueue("a")

    def threads():
        return sum(psutil.Process(pid).num_threads() for pid in server.workers())

    with server.connect() as client:
        next(events(client, job))
        watching = until(
            lambda: (count := threads()) == len(server.workers()) + 3 and count
        )  # The keeper has two.
    until(lambda: threads() < watching)


@on_sqlite
def test_while_the_store_is_down_a_look_gets_503_and_a_stream_waits(own_redis, site, runs):
    server = site(url=own_redis.url)
    job = Queue(own_redis.url).enqueue("gated", "a")
    runs.pid("a")
    stream = events(server.connect(), job)
    own_redis.kill()
    reply = server.ask(f"/jobs/{job.id}")
    assert reply.status == 503
    assert str(own_redis.port) not in reply.text
    own_redis.start()
    runs.open("a")
    assert [*stream][-1]["state"] == "complete"
