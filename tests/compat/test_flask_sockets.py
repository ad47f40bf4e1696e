"""WebSockets under WSGI: flask-sock and Flask-SocketIO."""

import queue
import random
import time
from contextlib import ExitStack, contextmanager

import pytest
import requests
import socketio
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.http.support import HANDSHAKE, bare_websocket, open_files, websocket
from tests.support import GUARD, is_gone, request_bytes, until

APP = "with_flask_sockets:app"


@pytest.fixture(scope="module")
def server(site):
    return site(APP, "--threads", 6, "--timeout", 1, wsgi=True)


def close_code(client):
    with pytest.raises(ConnectionClosed) as closed:
        client.recv(GUARD)
    return closed.value.rcvd and closed.value.rcvd.code


@contextmanager
def socketio_client(server, **options):
    with requests.Session() as session:
        session.trust_env = False
        client = socketio.Client(http_session=session, reconnection=False)
        client.heard = queue.Queue()
        client.on("said", client.heard.put)
        client.connect(server.url, wait_timeout=GUARD, **options)
        try:
            yield client
        finally:
            client.disconnect()


def test_messages_come_back_and_either_side_can_close(server):
    with websocket(server, "/echo") as client:
        for message in ("twö", random.Random(1).randbytes(1 << 20)):
            client.send(message)
            assert client.recv(GUARD) == message
        client.send("bye")
        assert close_code(client) == 1000
    with websocket(server, "/echo"):
        pass
    server.wait_log("echo is over", 2)
    assert "Traceback" not in server.log


def test_silence_past_the_timeout_is_no_hang(server):
    workers = server.workers()
    with websocket(server, "/echo") as client:
        time.sleep(1.8)
        assert server.http.get("/").text == "x"
        client.send("still here")
        assert client.recv(GUARD) == "still here"
    assert server.workers() == workers and "stuck" not in server.log


def test_the_app_can_refuse_the_handshake(server):
    with pytest.raises(InvalidStatus, match="403"), websocket(server, "/echo?forbidden"):
        pass
    with server.connect() as client:
        assert client.ask("/echo?forbidden", headers=HANDSHAKE).status == 403
        assert client.ask("/echo").status == 400


@pytest.mark.parametrize("transports", [None, ["websocket"]], ids=["by upgrade", "at once"])
def test_socketio_reaches_a_websocket_and_broadcasts(server, transports):
    with socketio_client(server, transports=transports) as one, socketio_client(server) as other:
        assert one.transport() == "websocket"
        assert one.call("say", "hello", timeout=GUARD) == 5
        assert [each.heard.get(timeout=GUARD) for each in (one, other)] == ["hello"] * 2


def test_socketio_can_refuse_a_client(server):
    with (
        pytest.raises(socketio.exceptions.ConnectionError),
        socketio_client(server, auth={"name": "stranger"}),
    ):
        pass


@pytest.mark.beyond_peers
def test_a_fault_of_the_app_ends_only_its_websocket(site):
    server = site(APP, "--threads", 2)
    before = len(open_files(server))
    for _ in range(3):
        with websocket(server, "/echo") as client:
            client.send("raise")
            assert close_code(client) is None
    server.wait_log("RuntimeError: a fault of the app", 3)
    until(lambda: len(open_files(server)) <= before)
    assert server.http.get("/").text == "x"


@pytest.mark.beyond_peers
def test_a_reload_and_a_stop_tell_clients_to_come_back(site):
    server = site(APP, "--threads", 4, "--graceful-timeout", 600)
    [old] = server.workers()
    with websocket(server, "/echo") as client, socketio_client(server) as other:
        assert server.reload()
        assert close_code(client) == 1012
        until(lambda: is_gone(old) and not other.connected)
    with websocket(server, "/echo") as client, bare_websocket(server, "/echo"):
        server.stop_cleanly()
        assert close_code(client) == 1012


@pytest.mark.beyond_peers
def test_a_handshake_that_a_stop_overtakes_does_not_hold_it_up(site):
    server = site(APP, "--threads", 2, "--graceful-timeout", 600)
    with server.connect() as client:
        client.send(request_bytes("/echo?late", headers=HANDSHAKE))
        server.wait_log("waiting to shake hands")
        server.process.terminate()
        server.wait_log("Waiting")
        (server.cwd / "go").touch()
        head, _, frames = client.rest().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 101") and frames == b"\x88\x02\x03\xf4"
    assert server.wait() == 0 and "Traceback" not in server.log


@pytest.mark.beyond_peers
@pytest.mark.parametrize("headers", [{}, HANDSHAKE], ids=["request", "handshake"])
def test_a_hang_beside_a_websocket_is_still_found(site, headers):
    server = site(APP, "--threads", 2, "--timeout", "500ms")
    with websocket(server, "/echo") as client:
        assert server.ask("/?sleep=600", headers=headers).status == 503
        assert close_code(client) == 1012


@pytest.mark.beyond_peers
def test_websockets_hold_up_neither_requests_nor_a_slow_download(site):
    server = site(APP, "--threads", 2)
    with server.connect() as reader, ExitStack() as stack:
        reply = reader.send(request_bytes(f"/?size={30 << 20}")).begin()
        for _ in range(20):
            stack.enter_context(websocket(server, "/echo"))
        assert len(reply.read()) == 30 << 20
        assert server.http.get("/").text == "x"


@pytest.mark.beyond_peers
def test_past_the_limit_a_handshake_gets_503_until_there_is_room(site):
    server = site(APP, "--threads", 2, env={"MOST_SOCKETS": "1"})
    with websocket(server, "/echo"):
        assert server.ask("/echo", headers=HANDSHAKE).status == 503
    until(lambda: server.ask("/echo?forbidden", headers=HANDSHAKE).status == 403)


@pytest.mark.beyond_peers
def test_without_threads_the_log_names_the_flag(site):
    server = site(APP)
    with pytest.raises(InvalidStatus, match="500"), websocket(server, "/echo"):
        pass
    server.wait_log("WebSocket.* --threads")
