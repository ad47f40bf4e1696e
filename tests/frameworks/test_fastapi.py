"""What FastAPI, Starlette and anyio expect of a server."""

import gzip

import pytest

from tests.http.support import HANDSHAKE, websocket
from tests.support import GUARD, request_bytes


@pytest.fixture(scope="module")
def server(serve_for_module):
    server = serve_for_module("cancelling:app")
    yield server
    assert server.stop() == 0 and "ERROR" not in server.log


def test_the_example_from_startup_to_shutdown(serve):
    server = serve("examples.fastapi_notes:app")
    with websocket(server, "/shout") as socket:
        socket.send("café")
        assert socket.recv(GUARD) == "CAFÉ"
    reply = server.ask("/", "POST", {"Content-Type": "application/x-www-form-urlencoded"}, b"name=Ada")
    assert (reply.text, [int(reply.headers["X-Worker"])]) == ('"Hello, Ada"', server.workers())
    assert server.stop() == 0
    assert server.log.index("Welcomed 'Ada'") < server.log.index("Goodbye")


@pytest.mark.parametrize(
    "path", ["/anyio", "/cancelled-first", "/unused-scope", "/timeout", "/group", "/same-task"]
)
def test_cancellation_reaches_its_own_request_and_no_other(server, path):
    with server.connect() as client:
        assert [client.ask(each).text for each in (path, "/same-task", path)] == ["true"] * 3


def test_a_route_can_see_that_its_client_has_left(server):
    with server.connect() as client:
        client.send(request_bytes("/polling"))
        server.wait_log("NOTE polling")
    server.wait_log("polled to the end")


def test_a_silent_stream_is_cancelled_when_its_client_leaves(server):
    with server.connect() as client:
        assert client.send(request_bytes("/silent")).begin().read(5) == b"first"
    server.wait_log("generator cancelled")
    server.wait_log("session closed")


def test_middleware_that_rewrites_the_response(server):
    with server.connect() as client:
        assert (
            gzip.decompress(client.ask("/large", headers={"Accept-Encoding": "gzip"}).body) == b"x" * 100_000
        )
        assert client.ask("/large").body == b"x" * 100_000


def test_websocket_denials(server):
    assert server.ask("/members", headers=HANDSHAKE).text == "Members only"
    assert server.ask("/no-such-route", headers=HANDSHAKE).status == 403
