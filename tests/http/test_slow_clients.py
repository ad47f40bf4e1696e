"""A slow client never holds a worker, and the room that it takes is capped and given back."""

import os
import socket
import struct
from contextlib import ExitStack
from http.client import IncompleteRead

import pytest

from tests.http.support import INTERFACES, memory, open_files, send_until_stalled
from tests.support import request_bytes, until

HALF_HEAD = b"GET / HTTP/1.1\r\nHo"
HALF_BODY = request_bytes("/echo", "POST", {"Content-Length": 1000}) + b"x"
UNREAD = request_bytes("/stream?count=100&size=65536")


def spill_files(server):
    return [name for name in open_files(server) if name.startswith(f"{server.cwd}/") and "(deleted)" in name]


def is_open_at_server(client):
    return client.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == b"\x01"  # ESTABLISHED


@pytest.fixture
def spilling(serve, tmp_path):
    return lambda *flags: serve(*flags, env={"TMPDIR": str(tmp_path)})


@pytest.mark.parametrize("interface, threads", [*((each, 1) for each in INTERFACES), ("wsgi", 3)])
def test_dozens_of_stalled_clients_hold_up_nobody(spilling, interface, threads):
    server = spilling(f"sample:{interface}", "--threads", threads, "--client-timeout", "10m")
    before = memory(server)
    with ExitStack() as stack:
        for data in (b"", HALF_HEAD, HALF_BODY, UNREAD) * 24:
            client = stack.enter_context(server.connect()).send(data)
            if data is UNREAD:
                client.sock.recv(1, socket.MSG_PEEK)
        assert server.ask().status == 200
        assert memory(server) - before < 50
    until(lambda: not spill_files(server), "the temporary files to go")


@pytest.mark.parametrize("interface", INTERFACES)
def test_stalled_clients_expire(serve, interface):
    server = serve(f"sample:{interface}", "--client-timeout", "200ms")
    with ExitStack() as stack:
        silent, head, body, deaf = (
            stack.enter_context(server.connect()).send(data) for data in (b"", HALF_HEAD, HALF_BODY, UNREAD)
        )
        assert (head.read().status, body.read().status, silent.rest()) == (408, 408, b"")
        until(lambda: not is_open_at_server(deaf), "the client that never reads to be dropped")


@pytest.mark.parametrize("start", [HALF_HEAD, HALF_BODY], ids=["head", "body"])
def test_a_trickle_does_not_keep_a_request_alive(serve, start):
    with serve("sample:wsgi", "--client-timeout", "300ms").connect() as client:
        client.send(start).sock.settimeout(0.05)
        for _ in range(500):
            try:
                assert client.send(b"x").sock.recv(12) == b"HTTP/1.1 408"
                return
            except TimeoutError:
                pass
    pytest.fail("the request never expired")


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_time_spent_in_the_app_is_not_charged_to_a_client(serve, interface):
    server = serve(f"sample:{interface}", "--client-timeout", "1s")
    with server.connect() as client:
        client.send(HALF_BODY)
        server.ask("/sleep?for=1.2")
        assert client.send(b"x" * 999).read().status == 200


def test_a_slow_reader_gets_every_byte_through_the_disk(spilling):
    server = spilling("sample:wsgi")
    with server.connect() as client:
        client.send(request_bytes("/echo", "POST", body=(body := os.urandom(40 << 20))))
        client.sock.recv(1, socket.MSG_PEEK)
        assert server.ask().status == 200
        assert spill_files(server) and not os.listdir(server.cwd)
        assert client.read().body == body
        until(lambda: not spill_files(server), "the temporary files to go")


@pytest.mark.parametrize("interface", ["handler", "async_handler", "wsgi"])
def test_an_upload_past_the_spill_cap_gets_503_and_its_room_comes_back(spilling, interface):
    server = spilling(f"sample:{interface}", "--max-spill", "8M")
    assert server.ask("/digest", "POST", body=bytes(9 << 20)).status == 503
    server.wait_log("--max-spill")
    assert [server.ask("/digest", "POST", body=bytes(7 << 20)).status for _ in range(2)] == [200, 200]


def test_a_reader_past_the_spill_cap_is_dropped(spilling):
    server = spilling("sample:wsgi", "--max-spill", "8M")
    with server.connect() as client:
        client.send(request_bytes("/stream?count=0&size=65536"))
        server.wait_log("reads too slowly")
        with pytest.raises((IncompleteRead, ConnectionResetError)):
            client.read()
    assert server.ask("/digest", "POST", body=bytes(7 << 20)).status == 200


def test_a_dead_workers_share_of_the_cap_comes_back(spilling):
    server = spilling("sample:wsgi", "--max-spill", "8M")
    with server.connect() as client:
        client.send(request_bytes("/digest", "POST", {"Content-Length": 8 << 20}) + bytes(7 << 20))
        until(lambda: spill_files(server))
        os.kill(server.workers()[0], 9)
        assert server.ask("/digest", "POST", body=bytes(7 << 20)).status == 200


def test_an_asgi_app_that_does_not_read_holds_the_sender_back(serve, write):
    write(
        "deaf.py",
        "import asyncio\nasync def app(scope, receive, send): scope['path'], await asyncio.sleep(99)",
    )
    with serve("deaf:app").connect() as client:
        client.send(request_bytes("/", "POST", {"Content-Length": 1 << 30}))
        assert send_until_stalled(client.sock, bytes(1 << 16)) < 50 << 20


@pytest.mark.parametrize("interface", INTERFACES)
def test_requests_whose_clients_gave_up_waiting_never_reach_the_app(serve, tmp_path, interface):
    os.mkfifo(tmp_path / "gate")
    server = serve(f"sample:{interface}")
    with server.connect() as busy, server.connect() as known:
        known.ask()
        busy.send(request_bytes("/gate?fifo=gate&note=busy"))
        server.wait_log("NOTE busy")
        for client in (known, server.connect(), server.connect()):
            client.send(request_bytes("/?note=abandoned"))
            client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
        (tmp_path / "gate").write_text(".")
        assert busy.read().status == 200
    assert (server.ask().status, server.stop()) == (200, 0)
    assert "abandoned" not in server.log


def test_an_idle_connection_lasts_as_long_as_keep_alive_says(serve):
    patient = serve("sample:wsgi", "--client-timeout", "100ms")
    impatient = serve("sample:wsgi", "--keep-alive", "1200ms")
    with patient.connect() as kept, impatient.connect() as dropped:
        assert kept.ask().status == dropped.ask().status == 200
        assert dropped.rest() == b""
        assert kept.ask().status == 200


def test_a_slow_download_goes_on_beside_an_endless_stream_in_its_thread(serve):
    server = serve("sample:wsgi")
    with server.connect() as reader, server.connect() as listener:
        reply = reader.send(request_bytes(f"/bytes?size={12 << 20}")).begin()
        listener.send(request_bytes("/stream?count=0&size=1&pause=0.01")).begin()
        assert len(reply.read()) == 12 << 20
