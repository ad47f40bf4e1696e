"""Starlette with its middleware, brotli-asgi and sse-starlette."""

import hashlib
import random

import pytest

TEXT = b"".join(b"line %d\n" % number for number in range(50_000))


@pytest.fixture(scope="module")
def server(site):
    server = site("with_starlette:app")
    (server.cwd / "files/big.txt").write_bytes(TEXT)
    yield server
    server.stop_cleanly()
    assert "pool closed" in server.log


def test_a_session_lifespan_state_and_a_background_task(server):
    replies = [server.http.get("/visits") for _ in range(3)]
    assert [(each.json(), each.headers["x-stamp"]) for each in replies] == [(n, "open") for n in (1, 2, 3)]
    server.wait_log("visit noted", 3)


def test_middleware_answers_by_itself(server):
    asking = {"Origin": "http://shop.test", "Access-Control-Request-Method": "PUT"}
    assert (
        server.http.options("/", headers=asking).headers["access-control-allow-origin"] == "http://shop.test"
    )
    assert server.http.get("/visits", headers={"Host": "other.test"}).status_code == 400


@pytest.mark.parametrize("encoding", ["gzip", "br"])
def test_a_file_behind_compressing_middleware_is_compressed(server, encoding):
    reply = server.http.get(f"/{encoding}/big.txt", headers={"Accept-Encoding": encoding})
    assert (reply.headers["content-encoding"], reply.content) == (encoding, TEXT)
    assert reply.num_bytes_downloaded < len(TEXT) / 3


def test_part_of_a_file_its_head_and_its_absence_of_change(server):
    plain = {"Accept-Encoding": "identity"}
    assert server.http.get("/gzip/big.txt", headers=plain | {"Range": "bytes=7-12"}).content == b"line 1"
    head = server.http.head("/gzip/big.txt", headers=plain)
    assert (int(head.headers["content-length"]), head.content) == (len(TEXT), b"")
    assert (
        server.http.get("/gzip/big.txt", headers={"If-None-Match": head.headers["etag"]}).status_code == 304
    )


def test_a_large_upload(server):
    data = random.Random(1).randbytes(3 << 20)
    assert server.http.post("/upload", files={"file": data}).json() == hashlib.sha256(data).hexdigest()


def test_the_url_behind_a_local_proxy(server):
    forwarded = {"X-Forwarded-For": "203.0.113.9", "X-Forwarded-Proto": "https"}
    assert server.http.get("/where/caf%C3%A9/a%2Fb?q=%20", headers=forwarded).json() == [
        f"https://127.0.0.1:{server.port}/where/café/a/b?q=%20",
        "203.0.113.9",
        "café/a/b",
    ]


def test_an_event_stream_ends_whole(server):
    assert server.http.get("/events?count=3&pause=0").text.count("data: tick") == 3


def test_a_silent_event_stream_is_pinged_and_ends_with_its_client(server):
    with server.http.stream("GET", "/events?count=2&pause=600") as reply:
        lines = reply.iter_lines()
        assert "data: tick" in lines
        assert any(line.startswith(": ping") for line in lines)
    server.wait_log("stream over after 600")


@pytest.mark.beyond_peers
def test_an_event_stream_goes_on_to_its_end_through_a_reload(server):
    with server.http.stream("GET", "/events?count=10&pause=0.1") as reply:
        assert server.reload()
        assert reply.read().count(b"data: tick") == 10
