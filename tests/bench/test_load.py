"""The load generators send what the benchmark page says, and count what really came back."""

import json
import statistics
from collections import Counter
from itertools import islice

import pytest
import uvloop

from bench import streams, wrk
from bench.client import Reply, ask_once
from bench.lineup import launch
from bench.overload.suite import CAPACITY, judge
from bench.servers import Launch, Server, request
from bench.visitors import Visitors, fill
from bench.wires import as_fields
from tests.support import need

RECORDER = """
import json, os
log = os.open(os.path.dirname(__file__) + "/seen", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

async def app(scope, receive, send):
    if scope["type"] == "http":
        body = (await receive())["body"]
        target = scope["raw_path"] + b"?" + scope["query_string"]
        seen = [target, body, *(value for _, value in scope["headers"])]
        os.write(log, json.dumps([each.decode() for each in seen]).encode() + b"\\n")
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body"})
"""


def test_no_two_requests_are_alike_and_the_mix_is_the_published_one():
    requests = [*islice(Visitors(), 10_000), *islice(Visitors(), 10_000)]
    heads = [dict(as_fields(each)[0]) for each in requests]
    for name in (b":path", b"cookie", b"x-forwarded-for", b"traceparent", b"x-request-id"):
        assert len({head[name] for head in heads}) == len(heads)
    assert 750 < statistics.fmean(map(len, requests)) < 800
    assert 0.14 < sum(head[b":method"] == b"POST" for head in heads) / len(heads) < 0.16
    orders = Counter(tuple(head) for head in heads if head[b":method"] == b"GET")
    assert 30 <= sum(count > 50 for count in orders.values()) <= 36
    assert sum(count == 1 for count in orders.values()) > 100


def test_wrk_sends_the_same_requests_as_python(tmp_path):
    need("wrk")
    (tmp_path / "recorder.py").write_text(RECORDER)
    with Server(Launch("prefork", "recorder:app", "asgi", flags=("--chdir", str(tmp_path)))) as server:
        server.wait_ready()
        run = wrk.run(server, server.url, Visitors(), seconds=0.3, connections=1)
    _, *seen = map(json.loads, (tmp_path / "seen").read_text().splitlines())
    assert run.errors == 0 and 0 < run.served <= len(seen) <= run.served + 1
    assert len({target for target, *_ in seen}) == len(seen)
    # wrk asks for one request that it does not send.
    for template, (target, body, *values) in zip(Visitors().templates()[1:], seen, strict=False):
        fields, expected_body = as_fields(fill(template, int(target[-8:], 16)))
        assert (target.encode(), body.encode()) == (dict(fields)[b":path"], expected_body)
        assert {value.encode() for value in values} >= {value for _, value in fields[4:]}


def test_both_http2_clients_tell_answers_from_failures():
    pytest.importorskip("h2corn", reason="needs the bench extra")
    wanted = launch("h2corn", "shapes", "asgi", tls=True, http2=True)
    with Server(wanted) as server:
        server.wait_ready()
        upload = uvloop.run(ask_once(server.endpoint, request(body=bytes(300_000))))
        download = uvloop.run(ask_once(server.endpoint, request("/large/300000")))
        good = streams.load(Visitors(), 2, 4)(server, 0.1)
        bad = streams.load(Visitors("/large/no-number"), 2, 4)(server, 0.1)
    assert (upload.body, len(download.body)) == (b"300000", 300_000)
    assert good.served > 0 == good.errors and bad.errors > 0 == bad.served


def test_goodput_counts_timely_answers_in_the_second_half_and_recovery_the_last_slow_probe():
    early, timely, refused, after = (
        Reply(0, at, status, b"") for at, status in [(4, 200), (6, 200), (6, 503), (11, 200)]
    )
    probes = [Reply(10, 10.05, 200, b""), Reply(11.4, 12, 200, b""), Reply(12, 12.05, 200, b"")]
    figures = judge([early, refused, after, *[timely] * CAPACITY], probes, began=0, seconds=10)
    assert figures == {"goodput": 20, "recovery": 1.5, "failed": 1}
