"""What a lane owes the master when several things happen in one turn of its loop."""

import socket
import struct

from fuzz.rig import Rig
from prefork.config import Settings
from prefork.http.answer import Answer
from prefork.lending import refusals, table
from prefork.process.poller import READ, WRITE
from tests.support import request_bytes, until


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
