"""WebSockets through a real server, with the `websockets` client or bare frames."""

import json
import os
import signal

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Close, Frame, Opcode

from tests.http.support import HANDSHAKE, bare_websocket, memory, send_until_stalled, websocket
from tests.support import GUARD, request_bytes


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module("sockets:app", "--ws-max-size", "2M")


def masked(opcode, data, **bits):
    return Frame(opcode, data, **bits).serialize(mask=True)


def closing(socket):
    with pytest.raises(ConnectionClosed) as caught:
        socket.recv(GUARD)
    return caught.value.rcvd


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_messages_come_back_as_they_were_sent(server, compression):
    with websocket(server, compression=compression) as socket:
        assert ("Sec-WebSocket-Extensions" in socket.response.headers) == bool(compression)
        for message in ["", b"", "café ✓", *map(os.urandom, (125, 126, 65535, 65536, 2_000_000))]:
            socket.send(message)
            assert socket.recv(GUARD) == message
        socket.send(["in ", "three ", "parts"])
        assert socket.recv(GUARD) == "in three parts"


def test_compression_can_be_turned_off(serve):
    with websocket(serve("sockets:app", "--no-ws-compression")) as socket:
        assert "Sec-WebSocket-Extensions" not in socket.response.headers


def test_the_scope_describes_the_handshake(server):
    forwarded = {"X-Forwarded-Proto": "https", "X-Forwarded-For": "203.0.113.9"}
    with websocket(server, "/scope?a=1", subprotocols=["v1", "V2"], additional_headers=forwarded) as socket:
        scope = json.loads(socket.recv(GUARD))
    wanted = {"type": "websocket", "scheme": "wss", "query_string": "a=1", "subprotocols": ["v1", "V2"]}
    assert scope.items() >= (wanted | {"client": ["203.0.113.9", 0]}).items()
    assert "websocket.http.response" in scope["extensions"]


def test_the_app_chooses_the_subprotocol_and_adds_headers(server):
    with websocket(server, "/choose", subprotocols=["v1", "v2"]) as socket:
        assert (socket.subprotocol, socket.response.headers["x-room"]) == ("v2", "7")


@pytest.mark.parametrize(
    "path, status", [("/refuse", 403), ("/raise-early", 500), ("/ignore", 500), ("/forge", 500)]
)
def test_a_handshake_that_is_not_accepted_gets_a_status(server, path, status):
    with pytest.raises(InvalidStatus) as caught:
        websocket(server, path).__enter__()
    assert caught.value.response.status_code == status


def test_a_denial_is_an_ordinary_response(server):
    with server.connect() as client:
        reply = client.ask("/deny", headers=HANDSHAKE)
        assert (reply.status, reply.headers["why"], reply.text) == (401, "who", "no entry")
        assert client.ask().status == 200


@pytest.mark.parametrize(
    "change", [{"Sec-WebSocket-Version": "8"}, {"Sec-WebSocket-Key": "é"}, {"Sec-WebSocket-Protocol": "a b"}]
)
def test_a_malformed_handshake_gets_400(server, change):
    reply = server.ask(headers=HANDSHAKE | change)
    assert (reply.status, reply.headers["Sec-WebSocket-Version"]) == (400, "13")


@pytest.mark.parametrize(
    "path, close",
    [("/close", Close(4001, "é" * 61)), ("/return", Close(1000, "")), ("/raise", Close(1011, ""))],
)
def test_the_client_learns_how_the_app_ended(server, path, close):
    with websocket(server, path) as socket:
        assert closing(socket) == close


def test_the_app_learns_how_the_client_ended(server):
    with websocket(server) as socket:
        socket.close(4002, "done here")
    server.wait_log("disconnect 4002 done here")
    bare_websocket(server).close()
    server.wait_log("disconnect 1006")


def test_a_message_is_answered_before_the_close_frame_behind_it(server):
    early = masked(Opcode.TEXT, b"hi") + masked(Opcode.CLOSE, b"\x03\xe8")
    with bare_websocket(server) as client:
        assert client.send(early).rest() == b"\x81\x02hi\x88\x02\x03\xe8"


def test_a_client_may_close_in_the_middle_of_a_message(server):
    frames = masked(Opcode.TEXT, b"half", fin=False) + masked(Opcode.CLOSE, b"\x0f\xa3midway")
    with bare_websocket(server) as client:
        assert client.send(frames).rest() == b"\x88\x08\x0f\xa3midway"
    server.wait_log("disconnect 4003 midway")


def test_a_frame_sent_with_the_handshake_is_not_lost(server):
    with bare_websocket(server, early=masked(Opcode.TEXT, b"hi")) as client:
        assert client.file.read(4) == b"\x81\x02hi"


@pytest.mark.parametrize("compression", [None, "deflate"])
@pytest.mark.parametrize(
    "message", [[bytes((2 << 20) + 1)], [bytes(1 << 20)] * 2 + [b"."]], ids=["whole", "parts"]
)
def test_a_message_over_the_limit_closes_with_1009(server, compression, message):
    with websocket(server, compression=compression) as socket, pytest.raises(ConnectionClosed) as caught:
        socket.send(message if len(message) > 1 else message[0])
        socket.recv(GUARD)
    assert caught.value.rcvd.code == 1009


def test_a_cancelled_receive_loses_nothing(server):
    with websocket(server, "/impatient") as socket:
        assert socket.recv(GUARD) == "ready"
        socket.send("still there")
        assert socket.recv(GUARD) == "still there"


def test_a_ping_is_answered_while_the_app_is_not_receiving(server):
    with websocket(server, "/deaf") as socket:
        socket.send("unread")
        assert socket.ping().wait(GUARD)


def test_a_client_that_answers_no_ping_is_dropped_and_one_that_does_is_kept(serve):
    server = serve("sockets:app", "--ws-ping-interval", "200ms", "--client-timeout", "200ms")
    with websocket(server) as lively, bare_websocket(server) as silent:
        assert silent.rest().startswith(b"\x89\x00\x88")
        server.wait_log("disconnect 1006")
        lively.send("here")
        assert lively.recv(GUARD) == "here"


@pytest.mark.parametrize("path, opcode", [("/deaf", Opcode.BINARY), ("/", Opcode.BINARY), ("/", Opcode.PING)])
def test_a_client_that_only_sends_is_held_back(server, path, opcode):
    with bare_websocket(server, path) as client:
        assert send_until_stalled(client.sock, masked(opcode, bytes(125)) * 1000) < 50 << 20


def test_an_app_that_only_sends_is_held_back_and_told_when_the_client_leaves(server):
    before = memory(server)
    with bare_websocket(server, "/flood"):
        assert all(server.ask().status == 200 for _ in range(100))
        assert memory(server) - before < 20
    server.wait_log("flood stopped")


def test_an_event_stream_and_a_websocket_through_reload_and_stop(serve):
    server = serve("sockets:app", "--graceful-timeout", "2s")
    for count, number in enumerate((signal.SIGHUP, signal.SIGTERM), 1):
        with websocket(server) as socket, server.connect() as client:
            events = client.send(request_bytes("/events")).begin()
            assert events.readline() == b"data: tick\n"
            server.signal(number)
            assert closing(socket).code == 1012
            server.wait_log("disconnect 1012", count)
            server.wait_log("events disconnected", count)
            server.wait_log("Reloaded")
    assert server.wait() == 0
    assert "ERROR" not in server.log


def test_a_client_that_ignores_the_close_frame_does_not_hold_up_a_stop(serve):
    server = serve("sockets:app", "--graceful-timeout", "10m")
    with bare_websocket(server) as client:
        assert server.stop() == 0
        assert client.rest()[2:4] == (1012).to_bytes(2)


@pytest.mark.parametrize("fallback", ["", ", permessage-deflate"])
def test_a_window_that_zlib_lacks_is_declined_and_the_next_offer_taken(server, fallback):
    offers = {"Sec-WebSocket-Extensions": "permessage-deflate; server_max_window_bits=8" + fallback}
    with server.connect() as client:
        response = client.send(request_bytes("/", headers=HANDSHAKE | offers)).begin()
    chosen = response.headers.get("Sec-WebSocket-Extensions", "")
    assert (response.status, "=8" in chosen, "deflate" in chosen) == (101, False, bool(fallback))
