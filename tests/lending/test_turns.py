"""What a lane owes the master and its clients when several things happen at once."""

import socket
import struct

import pytest

from fuzz.rig import Rig
from prefork.config import Settings
from prefork.http.answer import Answer
from prefork.lending import refusals, table
from prefork.process.poller import READ, WRITE
from tests.http.support import HANDSHAKE
from tests.support import is_gone, request_bytes, until


def test_a_request_that_comes_as_the_last_response_drains_cannot_be_taken_back():
    lane = Rig(Settings(timeout=0), blocking=False).lane
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    transport = lane.enter(theirs, None, 0)
    states = []

    def app(request):
        states.append(lane.page.states[transport.fd])
        request.respond(Answer(200), bytes(theirs.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) * 5 // 4))

    lane.app = app
    with ours:
        ours.sendall(request_bytes())
        transport.on_event(READ)
        assert transport.backlog
        ours.recv(1 << 24)
        ours.sendall(request_bytes())
        transport.on_event(READ | WRITE)
        assert states == [table.DIRTY, table.DIRTY]
    transport.close()


def test_the_time_of_a_request_whose_head_came_in_parts_starts_with_the_last():
    lane = Rig(Settings(timeout=0), blocking=True).lane
    ours, theirs = socket.socketpair()
    transport = lane.enter(theirs, None, 0)
    signs_of_life = []
    lane.app = lambda _request: signs_of_life.append(lane.page.last_alive)
    with ours:
        ours.sendall(request_bytes()[:-2])
        transport.on_event(READ)
        before = lane.page.last_alive  # Any number of slow requests may come between the two.
        ours.sendall(b"\r\n")
        transport.on_event(READ)
    transport.close()
    assert signs_of_life[0] > before


def test_a_request_whose_client_has_reset_the_connection_is_skipped_and_counted():
    lane = Rig(Settings(timeout=0), blocking=True).lane
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client:
            theirs = listener.accept()[0]
            client.sendall(request_bytes())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        until(lambda: refusals.departed([theirs.fileno()]))
        lane.admit(theirs, 0)
    assert (lane.page.handled, lane.page.refusals[refusals.Cause.CLIENT_LEFT]) == (0, 1)


def test_a_connection_that_comes_during_anothers_first_turn_can_be_closed():
    """As when nest_asyncio runs the loop from inside a request."""
    lane = Rig(Settings(timeout=30), blocking=False).lane
    pairs = [socket.socketpair() for _ in range(2)]
    for transport in reversed([lane.enter(theirs, None, 0) for _, theirs in pairs]):
        transport.close()
    for ours, _ in pairs:
        with ours:
            assert ours.recv(1, socket.MSG_DONTWAIT) == b""


def test_a_handshake_that_outlasts_the_timeout_does_not_crash_its_lane(serve, gate):
    server = serve("sample:wsgi", "--threads", 2, "--timeout", "500ms")
    (worker,) = server.workers()
    assert server.ask(f"/gate?fifo={gate.path}", headers=HANDSHAKE).status == 503
    server.wait_log("A thread cannot be interrupted")
    gate.open()
    until(lambda: is_gone(worker))
    assert server.stop() == 0
    assert "A serving thread has failed" not in server.log


@pytest.mark.parametrize("app", ["sample:wsgi", "sample:asgi"])
def test_a_body_that_is_cut_never_passes_for_whole_under_http_1_0(serve, app):
    server = serve(app, "--graceful-timeout", "1s")
    with server.connect() as client:
        client.send(b"GET /stream?count=0&size=10&pause=0.01 HTTP/1.0\r\n\r\n").begin()
        server.stop()
        with pytest.raises(ConnectionResetError):
            client.rest()


def test_nor_does_one_whose_reader_is_evicted(serve):
    server = serve("sample:wsgi", "--max-spill", "1M")
    with server.connect() as client:
        client.send(b"GET /stream?count=0&size=500000 HTTP/1.0\r\n\r\n")
        server.wait_log("Dropping a client that reads too slowly")
        with pytest.raises(ConnectionResetError):
            client.rest()


CLEANS_UP = """
    import os

    class Result(list):
        def close(self):
            os.write(1, b"cleaning up\\n")
            open(self.fifo).read(1)

    def app(environ, start_response):
        start_response("200 OK", [])
        result = (Result if environ["QUERY_STRING"] else list)([str(os.getpid()).encode()])
        if environ["QUERY_STRING"]:
            result.fifo = environ["QUERY_STRING"]
        return result
"""


def test_a_new_connection_does_not_wait_for_what_the_app_does_after_its_first_answer(serve, write, gate):
    write("cleans_up.py", CLEANS_UP)
    server = serve("cleans_up:app", "--timeout", 0, workers=2)
    with server.connect() as client:
        busy = client.ask(f"/?{gate.path}").text
        server.wait_log("cleaning up")
        assert client.ask().text != busy
    gate.open()
