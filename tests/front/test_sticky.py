"""--sticky under serve: one visitor always reaches one slot."""

import os
import signal

import pytest
import requests
import socketio

from tests.front.support import Gate, titled
from tests.support import GUARD, is_gone, request_bytes, until

APP = """
    import prefork, sample
    def handler(request):
        sample.handler(request)
        return str(prefork.current_worker().slot)
"""


def visitors(server, mode, count):
    """For each, the headers by which it is known."""
    if mode == "client":
        return [{"X-Forwarded-For": f"192.0.2.{n}"} for n in range(count)]
    return [{"Cookie": "a=b; " + server.ask().headers["Set-Cookie"].partition(";")[0]} for _ in range(count)]


@pytest.mark.parametrize("mode", ["client", "cookie"])
def test_visitors_keep_their_slots_through_a_reload_and_a_crash(serve, write, mode):
    write("slots.py", APP)
    server = serve("slots:handler", "--sticky", mode, "--front-workers", 2, workers=3)
    known = visitors(server, mode, 18)

    def slots():
        return [server.ask(headers=each).text for each in known]

    first = slots()
    assert set(first) == {"0", "1", "2"} and slots() == first
    assert server.reload() and slots() == first
    until(lambda: len(titled(server, "worker")) == 3)
    os.kill(victim := titled(server, "worker")[0], signal.SIGKILL)
    until(lambda: is_gone(victim))
    assert slots() == first
    assert server.stop() == 0


def test_a_request_that_waits_for_a_slot_that_closes_goes_to_another(serve, write, tmp_path):
    write("slots.py", APP)
    server, gate = serve("slots:handler", "--sticky", "cookie", workers=2), Gate(tmp_path)
    second = {"Cookie": "prefork=1"}
    with server.connect() as running, server.connect() as waiting:
        running.send(request_bytes(gate.path, headers=second))
        server.wait_log("gated")
        waiting.send(request_bytes(headers=second))
        server.signal(signal.SIGTTOU)
        assert waiting.read().text == "0"
        gate.open()
        assert running.read().text == "1"
        assert running.ask(headers=second).headers["Set-Cookie"].startswith("prefork=0;")


def test_socket_io_polls_on_all_workers(serve):
    server, reached = serve("chat:app", "--sticky", "cookie", workers=2), set()
    for _ in range(4):
        with requests.Session() as session:
            session.trust_env = False
            client = socketio.Client(http_session=session, reconnection=False, handle_sigint=False)
            client.connect(server.url, transports=["polling"], wait_timeout=GUARD)
            pids = {client.call("where", timeout=GUARD) for _ in range(10)}
            client.eio.disconnect(abort=True)  # Otherwise it may wait out its last poll.
        assert len(pids) == 1
        reached |= pids
    assert len(reached) == 2
