"""What every interface must do alike."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import request_bytes


@pytest.fixture(scope="module", params=["handler", "async_handler", "wsgi", "asgi"])
def server(request, serve_for_module):
    return serve_for_module(f"sample:{request.param}")


def test_a_connection_is_kept_alive(server):
    with server.connect() as client:
        assert [client.ask(f"/?id={n}").text.split()[1] for n in range(5)] == list("01234")


def test_pipelined_requests_are_answered_in_order(server):
    with server.connect() as client:
        client.send(b"".join(request_bytes("/echo", "POST", body=b"%d" % n) for n in range(300)))
        assert [int(client.read().body) for _ in range(300)] == list(range(300))


@pytest.mark.parametrize("size", [1, 70_000, 30_000_000])
def test_a_body_arrives_whole(server, size):
    body = os.urandom(size)
    assert server.ask("/digest", "POST", body=body).text == hashlib.sha256(body).hexdigest()


@pytest.mark.parametrize("size", [0, 200_000, 40_000_000])
def test_a_response_arrives_whole(server, size):
    with server.connect() as client:
        assert client.ask(f"/bytes?size={size}").body == b"x" * size
        assert client.ask().status == 200


def test_a_stream_is_chunked(server):
    reply = server.ask("/stream?count=50&size=3000")
    assert (reply.headers["Transfer-Encoding"], reply.body) == ("chunked", b"x" * 150_000)


def test_an_exception_is_logged_and_not_shown(server):
    with server.connect() as client:
        reply = client.ask("/raise")
        assert (reply.status, reply.text) == (500, "Internal Server Error\n")
        assert client.ask().status == 200
    server.wait_log("RuntimeError: a secret of the app")


def test_a_context_variable_does_not_outlive_its_request(server):
    with server.connect() as client:
        assert [client.ask("/context").text for _ in range(3)] == ["nothing"] * 3


def test_a_pipeline_longer_than_the_read_buffer_is_answered_whole(server):
    count = 5000
    requests = b"".join(request_bytes("/echo", "POST", body=b"%100d" % n) for n in range(count))
    with server.connect() as client, ThreadPoolExecutor() as pool:
        sending = pool.submit(client.send, requests)
        assert [int(client.read().body) for _ in range(count)] == list(range(count))
        sending.result()


@pytest.mark.parametrize(("start", "cause"), [("GET /a b", "request line"), ("GET a", "neither a path")])
def test_a_malformed_request_is_told_what_is_wrong(server, start, cause):
    with server.connect() as client:
        reply = client.send(f"{start} HTTP/1.1\r\nHost: test\r\n\r\n".encode()).read()
    assert reply.status == 400 and cause in reply.text


@pytest.mark.parametrize("method", ["BAN", "LIST", "VERSION-CONTROL", "PRI", "get", "X!9"])
def test_any_valid_method_reaches_the_app(server, method):
    assert server.ask("/", method).status == 200
