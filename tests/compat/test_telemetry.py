"""Sentry and OpenTelemetry, each sending to a collector on loopback."""

import json
import sys
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import until

KINDS = ["wsgi", "asgi"]


def sentry_errors(collector):
    items = [json.loads(line) for _, envelope in collector.received for line in envelope.splitlines()]
    return [each for each in items if "exception" in each]


def with_sentry(site, collector, kind, *flags):
    env = {"SENTRY_DSN": f"http://key@{collector.address}/1", "no_proxy": "*"}
    return site(f"observed:{kind}", *flags, wsgi=kind == "wsgi", env=env)


@pytest.mark.parametrize("kind", KINDS)
def test_sentry_has_each_error_with_its_own_request_and_tags(site, collector, kind):
    server = with_sentry(site, collector, kind)
    assert [server.ask(path).status for path in ("/fail1", "/fail2")] == [500, 500]
    until(lambda: len(sentry_errors(collector)) >= 2)
    server.stop()
    assert [(each["request"]["url"], each["tags"]) for each in sentry_errors(collector)] == [
        ("http://test/fail1", {"fail1": "yes"}),
        ("http://test/fail2", {"fail2": "yes"}),
    ]


@pytest.mark.beyond_peers
@pytest.mark.parametrize("kind", KINDS)
def test_sentry_has_a_hung_request_although_its_worker_is_replaced(site, collector, kind):
    server = with_sentry(site, collector, kind, "--timeout", 1, "--preload")
    assert server.ask("/hang").status == 503
    error = until(lambda: sentry_errors(collector))[0]
    assert error["request"]["url"] == "http://test/hang"
    assert "act" in [frame["function"] for frame in error["exception"]["values"][-1]["stacktrace"]["frames"]]


@pytest.mark.parametrize(
    ("kind", "flags"),
    [("wsgi", ()), ("wsgi", ("--preload",)), pytest.param("asgi", (), marks=pytest.mark.beyond_peers)],
    ids=str,
)
def test_opentelemetry_has_a_span_for_each_request_by_the_time_of_the_exit(site, collector, kind, flags):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.address}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",  # so that only the exit sends them
        "no_proxy": "*",
    }
    instrument = Path(sys.executable).with_name("opentelemetry-instrument")
    server = site(f"observed:{kind}", *flags, wsgi=kind == "wsgi", env=env, before=[instrument])
    traces = [f"{number:032x}" for number in (1, 2, 3)]
    for trace in traces:
        assert server.http.get("/fine", headers={"traceparent": f"00-{trace}-{7:016x}-01"}).status_code == 200
    server.stop_cleanly()
    spans = [
        span
        for path, body in collector.received
        if path == "/v1/traces"
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    assert sorted({each.trace_id.hex() for each in spans if each.kind == each.SPAN_KIND_SERVER}) == traces
