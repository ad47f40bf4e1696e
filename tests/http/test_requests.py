"""What clients send, well or badly, and what apps answer, through every interface."""

import hashlib
import os
import socket
from http.client import IncompleteRead
from urllib.parse import urlencode

import pytest

from tests.http.support import INTERFACES, chunked
from tests.support import request_bytes

POST = b"POST /echo HTTP/1.1\r\nHost: a\r\n"


@pytest.fixture(scope="module", params=INTERFACES)
def server(request, serve_for_module):
    return serve_for_module(f"sample:{request.param}", "--max-body", "2M")


@pytest.mark.parametrize(
    "method, path",
    [("HEAD", "/bytes?size=9"), ("HEAD", "/stream?count=0&size=9"), ("GET", "/status?code=204"),
     ("GET", "/status?code=304")],
)  # fmt: skip
def test_a_response_that_may_have_no_body_leaves_no_stray_bytes(server, method, path):
    with server.connect() as client:
        client.ask(path, method)
        client.send(request_bytes())
        assert client.file.readline().startswith(b"HTTP/1.1 200")


def test_an_upgrade_to_h2c_is_ignored_and_the_body_kept(server):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    with server.connect() as client:
        assert [client.ask("/echo", "POST", headers, b"intact").text for _ in range(2)] == ["intact"] * 2


def test_a_chunked_body_arrives_whole(server):
    pieces = [os.urandom(10_000) for _ in range(105)]
    with server.connect() as client:
        client.send(request_bytes("/digest", "POST", {"Transfer-Encoding": "chunked"}) + chunked(*pieces))
        assert client.read().text == hashlib.sha256(b"".join(pieces)).hexdigest()


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 10\r\n\r\nx", b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"]
)
def test_a_body_that_was_cut_short_never_passes_for_whole(server, rest):
    with server.connect() as client:
        client.send(b"POST /echo?note=short HTTP/1.1\r\nHost: a\r\n" + rest).sock.shutdown(socket.SHUT_WR)
        assert client.rest() == b""
    server.ask(f"/?note=after{len(rest)}")
    server.wait_log(f"NOTE after{len(rest)}")
    assert "NOTE short" not in server.log


def test_a_whole_request_is_answered_after_a_half_close(server):
    with server.connect() as client:
        client.send(request_bytes("/echo", "POST", body=b"last")).sock.shutdown(socket.SHUT_WR)
        assert (client.read().text, client.rest()) == ("last", b"")


@pytest.mark.parametrize("expectation", ["100-continue", "100-Continue"])
def test_continue_comes_before_the_body_is_sent(server, expectation):
    with server.connect() as client:
        client.send(request_bytes("/echo", "POST", {"Expect": expectation, "Content-Length": 2}))
        assert client.file.read(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
        assert client.send(b"ok").read().text == "ok"


@pytest.mark.parametrize("interface", INTERFACES)
def test_an_early_refusal_survives_the_upload(serve, interface):
    server = serve(f"mirror:refusing_{interface}")
    for connection in ("keep-alive", "close"):
        reply = server.ask("/", "POST", {"Connection": connection}, bytes(10 << 20))
        assert (reply.status, reply.text) == (401, "Who are you?")


@pytest.mark.parametrize(
    "name, value",
    [("a", "b\r\nforged: 1"), ("a", "b\nforged: 1"), ("a", "b\0"), ("a: b\r\nforged", "1"), ("a b", "c")],
)
def test_an_app_cannot_forge_a_header(server, name, value):
    with server.connect() as client:
        reply = client.ask("/header?" + urlencode({"name": name, "value": value}))
        assert (reply.status, reply.headers["forged"], client.ask().status) == (500, None, 200)


@pytest.mark.parametrize("size, declared", [(10, 5), (10, 25), (10, 40), (50_000, 60_000), (50_000, 200_000)])
def test_a_body_of_the_wrong_length_is_a_500_or_a_broken_connection(server, size, declared):
    with server.connect() as client:
        client.send(
            request_bytes(f"/stream?count=3&size={size}&declare={declared}") + request_bytes("/?id=next")
        )
        try:
            assert client.read().status == 500
        except IncompleteRead as cut:
            assert cut.partial.strip(b"x") == b""
        else:
            assert client.read().text.endswith(" next")


@pytest.mark.parametrize(
    "status, data",
    [
        (400, b"GET / HTTP/1.1\r\n\r\n"),
        (400, b"GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n"),
        (400, b"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n"),
        (400, b"GET / HTTP/1.1\r\nHost : a\r\n\r\n"),
        (400, b"GET / HTTP/1.1\nHost: a\n\n"),
        (400, b"GET / HTTP/1.1\r\nHost: a\r\nA: b\r\n folded\r\n\r\n"),
        (400, b"\x16\x03\x01\x02\x00\x01"),
        (400, POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
        (400, POST + b"Content-Length: +1\r\n\r\na"),
        (400, POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
        (400, POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n"),
        (501, POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
        (413, POST + b"Content-Length: 3000000\r\n\r\n" + bytes(3_000_000)),
        (413, POST + b"Transfer-Encoding: chunked\r\n\r\n" + chunked(*[bytes(1_000_000)] * 3)),
        (414, request_bytes("/" + "x" * 70_000)),
        (417, POST + b"Expect: miracles\r\n\r\n"),
        (431, request_bytes(headers={"Cookie": "x" * 70_000})),
        (505, b"GET / HTTP/2.0\r\nHost: a\r\n\r\n"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_request_is_refused_and_nothing_after_it_is_read(server, status, data):
    with server.connect() as client:
        reply = client.send(data + request_bytes()).read()
        assert (reply.status, reply.headers["Connection"], client.rest()) == (status, "close", b"")


@pytest.mark.parametrize(
    "data",
    [
        request_bytes("/?id=fine", headers={"Cookie": "x" * 12_000}),
        request_bytes("http://example.org/?id=fine"),
        b"\r\n" + request_bytes("/?id=fine"),
        b"GET /?id=fine HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
    ],
    ids=["large cookie", "full URL", "blank line first", "HTTP/1.0"],
)
def test_an_unusual_request_is_served_and_may_be_pipelined(server, data):
    with server.connect() as client:
        client.send(data * 3)
        assert [client.read().text.split()[1] for _ in range(3)] == ["fine"] * 3


def test_a_stream_to_an_old_client_ends_by_closing(server):
    with server.connect() as client:
        reply = client.send(b"GET /stream?count=3&size=2 HTTP/1.0\r\n\r\n").read()
        assert (reply.headers["Transfer-Encoding"], reply.text) == (None, "xxxxxx")


@pytest.mark.parametrize("interface", INTERFACES)
def test_an_endless_stream_is_closed_once_when_its_client_leaves(serve, interface):
    server = serve(f"sample:{interface}")
    with server.connect() as client:
        assert client.send(request_bytes("/stream?count=0&size=40000&pause=0.001")).begin().read(1) == b"x"
    server.wait_log("stream closed")
    assert server.ask().status == 200
    assert (server.stop(), server.log.count("stream closed"), server.log.count("ERROR")) == (0, 1, 0)


def test_an_asgi_app_hears_that_its_client_has_left(serve):
    server = serve("sockets:app")
    with server.connect() as client:
        client.send(request_bytes("/events")).begin().readline()
    server.wait_log("events disconnected")
