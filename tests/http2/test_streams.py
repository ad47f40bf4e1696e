"""Streams through a real server: bodies, back-pressure, resets, time limits and floods."""

import hashlib
import json
import random
import resource
import time

import psutil
import pytest

from tests.http2 import support as h2
from tests.http2.support import DATA, END_STREAM, connect, fields, frame, headers, reset, window_update
from tests.support import until

CONTENT = random.Random(1).randbytes(3_000_000)
ENDLESS = """
import time
def app(environ, start_response):
    start_response("200 OK", [])
    while environ["PATH_INFO"] == "/endless":
        yield b"."
        time.sleep(0.01)
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("files")).joinpath("large").write_bytes(CONTENT)
    return folder


@pytest.fixture(scope="module")
def server(serve_for_module, files):
    server = serve_for_module("flowing:app", "--h2c", "--static", f"/files={files}", "--max-body", "100M")
    yield server
    assert "prefork/server/http2" not in server.log


@pytest.fixture
def client(server):
    with connect(server) as client:
        yield client


def holds(process, client):
    connections = getattr(process, "net_connections", None) or process.connections  # its name before psutil 6
    return any(each.raddr[1:] == client.sock.getsockname()[1:] for each in connections("tcp"))


def holder(server, client):
    """The process at the other end."""
    client.sync()
    [process] = [each for each in psutil.Process(server.pid).children(recursive=True) if holds(each, client)]
    return process


def test_one_port_speaks_both_versions(server, client):
    reply = client.ask("/header?name=X-Mixed&value=Case")
    assert (reply.status, reply.text, reply.headers["x-mixed"]) == (200, "a body", "Case")
    assert reply.headers.keys() == {"x-mixed", "date", "content-length"}
    assert server.ask("/bytes?size=3").text == "xxx"


def test_the_app_sees_the_version_and_no_scheme_of_the_clients_choosing(serve):
    with connect(serve("mirror:asgi", "--h2c", "--trusted-proxy", "none")) as client:
        claims = [("cookie", "a=1"), ("cookie", "b=2"), ("x-forwarded-for", "10.0.0.1")]
        claims += [("prefork-client", "0 10.0.0.2 1 a 443 772 1 -")] * 2  # how the front tells the worker
        seen = json.loads(client.ask("/a?b", "GET", *claims).text)
    assert (seen["http_version"], seen["scheme"], seen["client"]) == ("2", "http", "127.0.0.1")
    assert [each for each in seen["headers"] if each[0] != "x-forwarded-for"] == [
        ["host", "test"],
        ["cookie", "a=1; b=2"],
    ]


@pytest.mark.parametrize("size", [0, 5, 16384, 65536, len(CONTENT)])
@pytest.mark.parametrize("declared", [False, True])
def test_a_body_goes_both_ways(client, size, declared):
    more = [("content-length", str(size))] if declared else []
    assert client.ask("/echo", "POST", *more, body=CONTENT[:size]).body == CONTENT[:size]


@pytest.mark.parametrize(
    ("path", "method", "length"),
    [("/bytes?size=7", "HEAD", "7"), ("/status?code=204", "GET", None), ("/files/large", "HEAD", "3000000")],
)
def test_an_answer_that_may_have_no_body(client, path, method, length):
    reply = client.ask(path, method)
    assert (reply.ended, reply.body, reply.headers.get("content-length")) == (True, b"", length)


def test_a_large_head_goes_both_ways(client):
    assert client.ask(f"/header?name=big&value={'v' * 40000}").headers["big"] == "v" * 40000


def test_a_client_that_expects_100_gets_it(client):
    stream = client.begin("/echo", "POST", ("expect", "100-continue"), end=False)
    client.until(lambda: client.replies[stream].statuses)
    client.upload(stream, b"go")
    assert (client.wait(stream).statuses, client.replies[stream].body) == ([100, 200], b"go")


def test_after_an_early_answer_the_body_is_dropped_until_the_client_pauses(client):
    reply = client.wait(stream := client.begin("/page", "POST", end=False))
    client.upload(stream, CONTENT, end=False)
    assert reply.reset is None
    client.until(lambda: reply.reset is not None)
    client.send(frame(DATA, 0, stream, b"on its way") + headers(stream, [("a", "b")]))
    assert (reply.ended, reply.reset, client.ask().status) == (True, h2.NO_ERROR, 200)


@pytest.mark.parametrize(
    ("more", "status", "code", "why"),
    [
        (("content-length", str(1 << 30)), 413, h2.NO_ERROR, "limit"),
        (("big", "x" * 70000), 431, None, "64K"),
        (("a", "b\r\n\r\nGET / HTTP/1.1"), 400, h2.PROTOCOL_ERROR, "line break"),
    ],
    ids=["body", "head", "malformed"],
)
def test_a_refusal_says_why_and_spares_the_connection(client, more, status, code, why):
    reply = client.replies[client.begin("/", "POST", more, end=False)]
    client.until(lambda: reply.done and reply.reset == code)
    assert (reply.status, reply.reset, why in reply.text, client.ask().status) == (status, code, True, 200)


def test_a_body_of_no_declared_length_has_its_limit_too(serve):
    with connect(serve("flowing:app", "--h2c", "--max-body", "100K")) as client:
        assert client.ask("/echo", "POST", body=CONTENT).status == 413


def test_an_app_that_fails_midway_breaks_only_its_stream(client):
    reply = client.ask("/broken")
    assert (reply.body, reply.ended, reply.reset, client.ask().status) == (
        b"half",
        False,
        h2.INTERNAL_ERROR,
        200,
    )


def test_a_file_goes_whole_or_in_part_and_is_closed_if_it_is_not_wanted(server, files):
    with connect(server) as client:
        assert client.ask("/files/large").body == CONTENT
        assert client.ask("/files/large", "GET", ("range", "bytes=5-999999")).body == CONTENT[5:1000000]
    with connect(server, window=10) as client:
        process, stream = holder(server, client), client.begin("/files/large")
        client.until(lambda: client.replies[stream].body == CONTENT[:10])
        client.send(reset(stream))
        client.sync()
        assert not [each for each in process.open_files() if str(files) in each.path]


def test_windows_are_obeyed_as_they_move(server):
    with connect(server, window=0) as client:
        reply = client.replies[stream := client.begin("/bytes?size=100")]
        client.until(lambda: reply.status)
        for change, size in [
            (window_update(stream, 10), 10),
            (h2.setting(4, 20), 30),
            (h2.setting(4, 0) + window_update(stream, 21), 31),
            (window_update(stream, 69), 100),
        ]:
            client.send(change)
            client.until(lambda size=size: len(reply.body) >= size)
            client.sync()
            assert (len(reply.body), reply.ended) == (size, size == 100)


def test_a_stalled_download_holds_back_its_app_and_no_other_stream(server):
    with connect(server, window=65535) as client:
        stalled = client.begin("/flood")
        client.until(lambda: len(client.replies[stalled].body) == 65535)
        sent = [int(client.ask("/progress").text) for _ in range(200)]
        assert sent[-1] == sent[-50] < 16 << 20
        client.send(window_update(stalled, 20 << 20))
        client.until(lambda: len(client.replies[stalled].body) == 65535 + (20 << 20))


def test_a_stalled_upload_is_held_back_and_stalls_no_other(client):
    stalled, digest = client.begin("/later", "POST", end=False), hashlib.sha256()
    reply, sent, refusals = client.replies[stalled], 0, 0
    while refusals < 20:
        refusals = 0 if reply.room else refusals + 1
        digest.update(piece := CONTENT[: reply.room])
        client.upload(stalled, piece, end=False)
        sent += len(piece)
        assert sent < 16 << 20
        assert client.ask("/echo", "POST", body=b"x" * 70000).body == b"x" * 70000
    client.ask("/release")
    client.upload(stalled, CONTENT)
    digest.update(CONTENT)
    assert client.wait(stalled).text == digest.hexdigest()


@pytest.mark.parametrize("path", ["/events", "/silent"])
@pytest.mark.parametrize("how", ["reset", "close"])
def test_the_app_hears_that_the_client_has_left(server, client, path, how):
    gone, waiting = server.log.count("NOTE disconnected"), server.log.count("NOTE waiting")
    stream = client.begin(path)
    if path == "/events":
        client.until(lambda: client.replies[stream].body == b"data: first\n\n")
    else:
        server.wait_log("NOTE waiting", waiting + 1)
    client.send(reset(stream)) if how == "reset" else client.sock.close()
    server.wait_log("NOTE disconnected", gone + 1)


def test_the_front_keeps_no_copy_of_the_uploads_that_it_has_passed_on(serve):
    server = serve("flowing:app", "--h2c")
    with connect(server) as client:
        client.sync()
        before = (front := holder(server, client)).memory_info().rss
        for _ in range(120):
            client.upload(client.begin("/silent", "POST", end=False), bytes(250_000), end=False)
        client.sync()
        assert front.memory_info().rss - before < 28 << 20


def open_websocket(client, path="/"):
    more = [(":protocol", "websocket"), ("sec-websocket-version", "13"), ("sec-websocket-protocol", "chat")]
    stream = client.begin(path, "CONNECT", *more, end=False)
    client.until(lambda: client.replies[stream].status)
    return stream, client.replies[stream]


def test_a_websocket_rides_a_stream(server, client):
    stream, reply = open_websocket(client)
    assert (reply.status, reply.headers["sec-websocket-protocol"]) == (200, "chat")
    assert not reply.headers.keys() & {"upgrade", "connection", "sec-websocket-accept"}
    client.upload(stream, b"\x82\xff" + (900_000).to_bytes(8) + bytes(4) + CONTENT[:900_000], end=False)
    client.until(lambda: len(reply.body) == 900_010)
    assert reply.body[10:] == CONTENT[:900_000]
    client.upload(stream, b"\x88\x82" + bytes(4) + (4001).to_bytes(2), end=False)
    assert client.wait(stream).body[900_010:] == b"\x88\x02" + (4001).to_bytes(2)
    server.wait_log("closed with 4001")


def test_a_websocket_can_be_refused(client):
    assert open_websocket(client, "/private")[1].status == 403


def test_an_ordinary_answer_does_not_pass_for_a_websocket(serve):
    with connect(serve("sample:wsgi", "--h2c")) as client:
        assert open_websocket(client)[1].status == 501


def test_an_endless_answer_to_a_websocket_does_not_keep_its_worker(serve, write):
    write("endless.py", ENDLESS)
    with connect(serve("endless:app", "--h2c", "--workers", 1)) as client:
        assert open_websocket(client, "/endless")[1].status == 501
        assert client.ask().status == 200


@pytest.fixture(scope="module")
def hasty(serve_for_module):
    return serve_for_module("flowing:app", "--h2c", "--client-timeout", "1", "--keep-alive", "0.5")


def test_an_idle_connection_is_told_before_it_is_closed(hasty):
    with connect(hasty) as used, connect(hasty) as unused:
        used.ask()
        used.read_to_end()
        unused.read_to_end()
    assert (used.goaways, unused.goaways) == ([(1, h2.NO_ERROR, "")], [(0, h2.NO_ERROR, "")])


@pytest.mark.parametrize("start", [frame(h2.HEADERS, 0, 3, b"\x82"), headers(3)[:-1]], ids=["block", "frame"])
def test_a_head_has_a_fixed_time(hasty, start):
    with connect(hasty) as client:
        client.begin("/events")
        client.send(start)
        client.read_to_end()
    assert "too long" in client.goaways[0][2]


def test_slow_streams_expire_but_not_one_that_waits_for_the_app(hasty):
    with connect(hasty, window=100) as client:
        events = client.begin("/events")
        upload, download = client.begin("/echo", "POST", end=False), client.begin("/bytes?size=1000")
        assert (client.wait(upload).status, client.wait(download).reset) == (408, h2.CANCEL)
        assert (client.replies[events].done, client.goaways) == (False, [])


def test_a_slow_reader_that_keeps_up_is_not_dropped_by_the_worker(hasty):
    """At this rate the front takes nothing from the worker for several times --client-timeout."""
    with connect(hasty, window=0) as client:
        reply = client.replies[stream := client.begin("/flood")]
        for _ in range(35):
            client.send(window_update(stream, 500))
            time.sleep(0.1)
        client.send(window_update(stream, 2 << 20))
        client.until(lambda: len(reply.body) > 2 << 20 or reply.done)
        assert reply.reset is None


def test_a_client_that_reads_nothing_is_dropped(hasty):
    with connect(hasty) as client:
        client.begin("/events")
        process = holder(hasty, client)
        client.begin("/flood")
        until(lambda: not holds(process, client))


def each_stream(make):
    return b"".join(make(n) for n in range(3, 40_000, 2))


GET = headers(1)[9:]
BOMB = GET + b"\x40\x01a\x7f\xa1\x1e" + b"x" * 4000
FLOODS = {
    "rapid resets": lambda: each_stream(lambda n: h2.block_frames(n, GET) + reset(n)),
    "provoked resets": lambda: each_stream(lambda n: h2.block_frames(n, GET) + frame(DATA, END_STREAM, n)),
    "too many streams": lambda: each_stream(lambda n: h2.block_frames(n, GET, end=False)),
    "malformed requests": lambda: each_stream(lambda n: h2.block_frames(n, b"\x82")),
    "large heads": lambda: (
        h2.block_frames(3, BOMB) + each_stream(lambda n: h2.block_frames(n + 2, GET + b"\xbe" * 30))
    ),
    "expansion": lambda: h2.block_frames(3, BOMB + b"\xbe" * 100_000),
    "empty continuations": lambda: frame(h2.HEADERS, 0, 3) + frame(h2.CONTINUATION, 0, 3) * 100_000,
    "full continuations": lambda: frame(h2.HEADERS, 0, 3) + frame(h2.CONTINUATION, 0, 3, bytes(16384)) * 200,
    "pings": lambda: frame(h2.PING, payload=bytes(8)) * 100_000,
    "settings": lambda: frame(h2.SETTINGS, payload=b"\0\4\0\0\0\1" * 2730) * 100,
    "empty data": lambda: frame(DATA, 0, 1) * 100_000,
}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="It needs prlimit.")
@pytest.mark.parametrize("flood", FLOODS.values(), ids=FLOODS)
def test_a_flood_is_refused_within_a_cap_on_memory_and_cpu(server, client, flood):
    process = holder(server, client)
    before, spent = process.rlimit(resource.RLIMIT_AS), sum(process.cpu_times()[:2])
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + (32 << 20), before[1]))
    try:
        client.send(headers(1, fields("/echo", "POST"), end=False) + flood())
        client.read_to_end()
    finally:
        process.rlimit(resource.RLIMIT_AS, before)
    assert client.goaways[0][1] == h2.ENHANCE_YOUR_CALM
    assert sum(process.cpu_times()[:2]) - spent < 2
    with connect(server) as another:
        assert another.ask().status == 200
