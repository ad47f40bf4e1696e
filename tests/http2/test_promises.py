"""The promises, for the streams of a single connection over TLS."""

import os
import signal

import pytest

from tests.http2 import support as h2
from tests.http2.support import connect

WORKERS = 3


@pytest.fixture(params=["handler", "wsgi", "asgi"])
def server(request, serve, secure):
    return secure(serve, f"sample:{request.param}", workers=WORKERS)


class Held:
    """A stream whose worker is blocked in the app until `release`."""

    def __init__(self, server, client, name, method="GET"):
        self._gate, self._client = server.cwd / name, client
        os.mkfifo(self._gate)
        self.stream = client.begin(f"/gate?fifo={self._gate}&note={name}", method)
        self.pid = int(server.wait_log(rf"NOTE {name} in (\d+)")[1])

    def release(self):
        self._gate.write_text("x")
        return self._client.wait(self.stream)


def test_streams_run_on_all_workers_and_wait_behind_none(server):
    with connect(server) as client:
        for stream in [client.begin() for _ in range(30)]:  # Every worker may now hold a way from the front.
            client.wait(stream)
        held = [Held(server, client, f"gate{n}") for n in range(WORKERS - 1)]
        [free] = {int(client.wait(stream).text) for stream in [client.begin() for _ in range(30)]}
        held.append(Held(server, client, "last"))
        assert held[-1].pid == free
        assert len({int(each.release().text) for each in held}) == WORKERS


def test_reloads_fail_nothing_and_close_no_connection(server):
    with connect(server) as client:
        held, pids = Held(server, client, "gate"), set()
        for done in range(3):
            server.signal(signal.SIGHUP)
            while server.log.count("Reloaded.") == done:
                streams = [client.begin(f"/?id={n}", "POST") for n in range(10)]
                for n, reply in enumerate(map(client.wait, streams)):
                    assert (reply.status, reply.text.split()[1]) == (200, str(n))
                    pids.add(reply.text.split()[0])
                if held and len(pids) >= WORKERS:  # A new worker has answered.
                    assert held.release().status == 200
                    held = None
        if held:
            assert held.release().status == 200
        assert (client.ask().status, client.goaways) == (200, [])


def test_a_killed_worker_fails_only_what_it_had_begun(server):
    with connect(server) as client:
        victim, *others = (Held(server, client, f"gate{n}", "POST") for n in range(WORKERS))
        waiting = [client.begin("/", "POST") for _ in range(20)]
        client.sync()
        os.kill(victim.pid, signal.SIGKILL)
        assert client.wait(victim.stream).status == 502
        assert {each.release().status for each in others} | {
            client.wait(each).status for each in waiting
        } == {200}
        assert (client.ask().status, client.goaways) == (200, [])


def test_a_stalled_stream_holds_no_worker(server):
    with connect(server, window=1000) as client:
        for _ in range(WORKERS):
            download = client.replies[client.begin("/stream?count=100&size=100000")]
            client.upload(client.begin("/echo", "POST", end=False), b"half", end=False)
            client.until(lambda download=download: download.body)
        assert len({Held(server, client, f"gate{n}").pid for n in range(WORKERS)}) == WORKERS


def test_a_stop_sends_goaway_and_loses_nothing(server):
    with connect(server) as client, connect(server) as idle:
        idle.ask()
        held = Held(server, client, "gate")
        client.answers_pings = False
        server.signal(signal.SIGTERM)
        client.until(lambda: client.goaways)
        on_its_way = client.begin("/", "POST")
        client.until(lambda: len(client.goaways) == 2)
        assert client.goaways == [(h2.WIDEST, h2.NO_ERROR, ""), (on_its_way, h2.NO_ERROR, "")]
        assert client.wait(client.begin()).reset == h2.REFUSED_STREAM
        assert (client.wait(on_its_way).status, held.release().status) == (200, 200)
        client.read_to_end()
        idle.answers_pings = False
        idle.read_to_end()
        assert idle.goaways[-1] == (1, h2.NO_ERROR, "")
    assert server.wait() == 0
