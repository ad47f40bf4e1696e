"""The JSON API on --admin, and who may use it."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefork.jobs import Queue, rules
from prefork.jobs.web import api
from prefork.jobs.web.guard import Guard
from prefork.jobs.web.refusal import Refusal
from tests.jobs.support import Admin, on_sqlite
from tests.support import GUARD, until


def test_a_job_can_be_added_read_retried_cancelled_and_deleted(queue, work, runs):
    admin = Admin(work("--admin", "127.0.0.1:0"))
    assert admin.json("/api/pause", "POST", {"task": "gated"}) == {"paused": ["gated"]}
    order = {"task": "gated", "kwargs": {"name": "a"}, "options": {"priority": "high"}}
    added = admin.json("/api/jobs", "POST", order, 201)
    assert (added["state"], added["priority"], added["call"]) == ("queued", -10, "gated(name='a')")
    job, path = queue.get(added["id"]), f"/api/jobs/{added['id']}"
    assert "is queued" in admin.json(f"{path}/retry", "POST", status=409)["error"]
    assert admin.json(f"{path}/cancel", "POST")["state"] == "cancelled"
    admin.json(f"{path}/cancel", "POST", status=409)
    admin.json(f"{path}/retry", "POST")
    admin.json("/api/resume", "POST", {"task": "gated"})
    runs.open("a")
    result = job.wait(GUARD)

    assert admin.json(path)["result"] == result
    assert admin.json(f"{path}/log") == {"lines": ["Waiting for a"]}
    assert [each["id"] for each in admin.json("/api/jobs?state=complete&search=NAME")["jobs"]] == [job.id]
    assert admin.json("/api/jobs?state=failed") == {"jobs": [], "cursor": None}
    assert admin.json("/api/stats")["counts"]["complete"] == 1
    assert sum(step["complete"] for step in admin.json("/api/throughput")["steps"]) == 1
    assert result["pid"] in [worker["pid"] for worker in admin.json("/api/status")["workers"]]
    until(lambda: 'prefork_jobs{state="complete"} 1' in admin.ask("/metrics").text)

    admin.json(path, "DELETE")
    for method in ("GET", "DELETE"):
        admin.json(path, method, status=404)
    admin.json("/api/jobs", "POST", {"task": "quick", "args": ["x" * (5 << 20)]}, 413)


def ask(queue, request, body=None, **query):
    return api.answer(queue, *request.split(), query, json.dumps(body or {}).encode())[1]


def test_an_action_with_a_version_applies_only_to_the_run_that_was_seen(queue, mail, hand):
    job = mail.enqueue()
    hand.fail()
    path, seen = f"/api/jobs/{job.id}", ask(queue, "GET /api/jobs")["jobs"][0]["version"]
    assert ask(queue, f"POST {path}/retry", version=seen)["state"] == "queued"
    with pytest.raises(Refusal, match="is now queued"):
        ask(queue, f"POST {path}/cancel", version=seen)
    hand.fail()
    for request in (f"POST {path}/retry", f"DELETE {path}"):
        with pytest.raises(Refusal, match="has run again"):
            ask(queue, request, version=seen)
    assert ask(queue, "POST /api/jobs/remove", {"ids": {job.id: seen}})["changed"] == 0
    assert job.refresh().state == "failed"


def test_many_jobs_are_changed_by_filter_or_by_id(queue, mail):
    jobs, other = (
        mail.enqueue_many((f"user{number}",) for number in range(2500)),
        queue.enqueue("sms", "user1"),
    )
    done = ask(queue, "POST /api/jobs/cancel", {"state": "queued", "task": "mail", "search": None})
    assert done == {"found": 2500, "changed": 2500, "cursor": None}
    assert ask(queue, "POST /api/jobs/retry", {"search": "user249"})["changed"] == 11
    assert ask(queue, "POST /api/jobs/remove", {"ids": []})["changed"] == 0
    done = ask(queue, "POST /api/jobs/remove", {"ids": [jobs[0].id, other.id, "0" * 40]})
    assert (done["found"], done["changed"]) == (3, 2)
    assert ask(queue, "GET /api/jobs/count")["states"] == {"queued": 11, "cancelled": 2488}


def test_batches_after_a_count_leave_out_what_has_come_or_ended_since(queue, mail, hand):
    running = mail.enqueue()
    claim = hand.one()
    queue.cancel(*(job.id for job in mail.enqueue_many([()] * 1500)))
    counted = ask(queue, "GET /api/jobs/count", action="retry")
    hand.settle(rules.succeeded(claim, "null"))
    (late := mail.enqueue()).cancel()
    cursor, changed = counted["cursor"], []
    while cursor:
        step = ask(queue, "POST /api/jobs/retry", {"cursor": cursor, "as_of": counted["as_of"]})
        cursor = step["cursor"]
        changed.append(step["changed"])
    assert sum(changed) == counted["jobs"] == 1500 > max(changed)
    assert (running.refresh().state, late.refresh().state) == ("complete", "cancelled")


def test_a_full_page_that_is_the_last_has_no_cursor(queue, mail):
    mail.enqueue_many([()] * 200)
    assert ask(queue, "GET /api/jobs", limit="200")["cursor"] is None
    cursor = ask(queue, "GET /api/jobs", limit="199")["cursor"]
    assert len(ask(queue, "GET /api/jobs", cursor=cursor)["jobs"]) == 1


def test_pausing_a_task_that_nobody_knows_is_answered_with_a_warning(queue):
    queue.task(name="mail")(lambda: None)
    assert ask(queue, "POST /api/pause", {"task": "mail"}) == {"paused": ["mail"]}
    assert "called mial" in ask(queue, "POST /api/pause", {"task": "mial"})["warning"]


@pytest.fixture(scope="module")
def inline():
    queue = Queue("inline://")
    queue.task(name="add")(lambda a, b=0: [a, b])
    return queue


@pytest.mark.parametrize(
    ("method", "path", "query", "body", "status", "cause"),
    [
        ("GET", "/api/jobs", {"state": "done"}, "", 400, "not a state"),
        ("GET", "/api/jobs", {"limit": "-1"}, "", 400, "limit"),
        ("GET", "/api/jobs", {"cursor": "x"}, "", 400, "cursor"),
        ("GET", "/api/throughput", {"step": "0"}, "", 400, "step"),
        ("POST", "/api/jobs", {}, "{", 400, "not JSON"),
        ("POST", "/api/jobs", {}, "[" * 5000, 400, "not JSON"),
        ("POST", "/api/jobs", {}, '{"task": "sub"}', 400, "one of: add"),
        ("POST", "/api/jobs", {}, '{"task": "add"}', 400, "do not fit"),
        ("POST", "/api/jobs", {}, '{"task": "add", "args": 1}', 400, "args must be a list"),
        ("POST", "/api/jobs", {}, '{"task": "add", "args": [NaN]}', 400, "Argument 'a'"),
        ("POST", "/api/pause", {}, '{"name": "add"}', 400, "'name' is not a field"),
        ("POST", "/api/jobs/remove", {}, "", 400, "Say which jobs"),
        ("POST", "/api/jobs/remove", {}, '{"state": null, "task": "", "as_of": 1}', 400, "Say which jobs"),
        ("POST", "/api/jobs/remove", {}, '{"states": "failed"}', 400, "'states' is not a field"),
        ("POST", "/api/jobs/remove", {}, '{"state": "done"}', 400, "not a state"),
        ("POST", "/api/jobs/retry", {}, '{"ids": [], "task": "add"}', 400, "not both"),
        ("POST", "/api/jobs/retry", {}, '{"ids": "abc"}', 400, "ids must be a list"),
        ("POST", "/api/jobs/retry", {}, '{"ids": [[]]}', 400, "must be a string"),
        ("POST", "/api/jobs/retry", {}, json.dumps({"ids": {"0" * 40: None}}), 400, "not a job's version"),
        ("POST", "/api/jobs/cancel", {}, '{"cursor": "x"}', 400, "cursor"),
        ("GET", "/api/jobs/count", {"action": "kill"}, "", 400, "not an action"),
        ("GET", "/api/jobs/retry", {}, "", 405, "Use POST"),
        ("GET", "/api/pause", {}, "", 405, "Use POST"),
        ("GET", "/api/jobs/1/cancel", {}, "", 405, "Use POST"),
        ("GET", "/api/other", {}, "", 404, "nothing"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_with_its_cause(inline, method, path, query, body, status, cause):
    with pytest.raises(Refusal, match=cause) as refusal:
        api.answer(inline, method, path, query, body.encode())
    assert refusal.value.status == status


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5)
names = st.sampled_from(["priority", "delay", "run_at", "attempts", "backoff", "timeout", "unique", "self"])


@given(options=st.dictionaries(names, scalars | st.lists(scalars, max_size=1), max_size=2), argument=scalars)
def test_any_options_are_either_taken_or_refused(inline, options, argument):
    body = json.dumps({"task": "add", "args": [argument], "options": options}).encode()
    try:
        status, job = api.answer(inline, "POST", "/api/jobs", {}, body)
    except Refusal as refusal:
        assert refusal.status == 400
    else:
        assert (status, job["result"]) == (201, [argument, 0])


def verdict(guard, method="GET", path="/api/jobs", **headers):
    fields = {name.replace("_", "-").encode(): value.encode() for name, value in headers.items()}
    try:
        guard.check(method, path, {b"host": b"127.0.0.1:9000"} | fields)
    except Refusal as refusal:
        return refusal.status
    return 200


def test_without_a_token_only_this_machine_under_a_loopback_name_gets_in():
    guard = Guard(None, local=True)
    for host in ("localhost:1234", "[::1]:9000", "127.0.0.1"):
        assert verdict(guard, host=host, origin=f"http://{host}", sec_fetch_site="same-origin") == 200
    for host in ("example.com", "localhost.example.com:9000", "127.0.0.1.example.com", ""):
        assert verdict(guard, host=host) == 403
    assert verdict(guard, x_forwarded_for="203.0.113.9") == 403
    assert verdict(Guard(None, local=False)) == 403


@pytest.mark.parametrize("token", [None, "sesame"])
def test_other_sites_can_link_to_the_page_and_do_nothing_else(token):
    guard, known = Guard(token, local=True), {"authorization": "Bearer sesame"}
    for origin in ("http://example.com", "http://127.0.0.1:8000", "null"):
        assert verdict(guard, "POST", origin=origin, **known) == 403
    link = {"sec_fetch_site": "cross-site", "sec_fetch_dest": "document", **known}
    assert verdict(guard, path="/", **link) == 200
    assert verdict(guard, **link) == verdict(guard, "POST", "/", **link) == 403
    assert verdict(guard, path="/", sec_fetch_site="same-site", sec_fetch_dest="iframe", **known) == 403


def test_the_token_is_a_password_or_a_bearer_token():
    guard = Guard("sésame:1", local=False)
    basic = base64.b64encode("anyone:sésame:1".encode()).decode()
    for right in (f"Basic {basic}", "bearer sésame:1"):
        assert verdict(guard, host="ops.example.com", authorization=right) == 200
    for wrong in ("", "Bearer ", "Bearer sésame", "Basic =é", f"Digest {basic}", "sésame:1"):
        assert verdict(guard, authorization=wrong) == 401


@on_sqlite
def test_on_a_public_address_the_dashboard_needs_a_token_and_the_probes_do_not(work):
    closed = Admin(work("--admin", "0.0.0.0:0"))
    assert "--admin-token" in closed.json("/", status=403)["error"]
    assert closed.ask("/healthz").status == 200

    admin = Admin(work("--admin", "0.0.0.0:0", "--control", "second.sock", PREFORK_ADMIN_TOKEN="sesame"))
    assert [admin.ask(path).status for path in ("/", "/api/jobs", "/readyz", "/metrics")] == [
        401,
        401,
        200,
        200,
    ]
    known = {"Authorization": "Bearer sesame"}
    assert "sesame" not in admin.ask("/api/status", headers=known).text
    assert admin.ask("/", headers=known).status == 200
    assert admin.ask("/api/pause", "POST", known | {"Origin": "http://example.com"}).status == 403
