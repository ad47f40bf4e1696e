"""The promises, with real processes."""

import itertools
import os
import random
import re
import select
import signal
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from tests.support import GUARD, is_gone, request_bytes, until

APPS = ["sample:handler", "sample:async_handler", "sample:wsgi", "sample:asgi"]
LOOPS = ["sample:wsgi", "sample:asgi"]


def pid_of(reply):
    assert reply.status == 200
    return int(reply.text.split()[0])


def warm(clients):
    """Leave each connection on loan to a worker."""
    return [pid_of(client.ask()) for _ in range(20) for client in clients][-len(clients) :]


@pytest.mark.parametrize("app", APPS)
def test_no_request_waits_behind_a_busy_worker(serve, gate, connect, app):
    server = serve(app, workers=2)
    slow, *others = clients = connect(server, 12)
    warm(clients)
    busy = gate.enter(server, slow)
    assert busy not in warm(others) + warm(connect(server, 4))
    gate.open()
    assert pid_of(slow.read()) == busy


def test_a_worker_is_free_while_it_has_a_free_thread(serve, gate, connect):
    server = serve("sample:wsgi", "--threads", 3)
    first, second, *others = clients = connect(server, 8)
    warm(clients)
    assert gate.enter(server, first) == gate.enter(server, second) == warm(others)[0]


@pytest.mark.parametrize("flags", [["sample:wsgi"], ["sample:asgi"], ["sample:wsgi", "--threads", 3]])
def test_a_crash_costs_only_the_request_that_had_begun(serve, gate, connect, flags):
    server = serve(*flags)
    victim, *others = clients = connect(server, 10)
    warm(clients)
    doomed = gate.enter(server, victim)
    if "--threads" not in flags:
        for client in others:
            client.send(request_bytes())
    os.kill(doomed, signal.SIGKILL)
    assert victim.rest() == b""
    assert doomed not in [pid_of(each.ask() if "--threads" in flags else each.read()) for each in others]


@pytest.mark.parametrize("app", LOOPS)
def test_a_reload_closes_no_connection(serve, connect, app):
    server = serve(app, workers=2)
    clients = connect(server, 8)
    before = set(warm(clients))
    half_sent = connect(server, 1)[0].send(b"POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nab")
    assert server.reload()
    assert before.isdisjoint(warm(clients))
    assert half_sent.send(b"cd").read().body == b"abcd"
    assert pid_of(half_sent.ask()) not in before
    until(lambda: all(map(is_gone, before)))


@pytest.mark.parametrize("app", LOOPS)
def test_requests_that_are_queued_at_stop_are_answered(serve, gate, connect, app):
    server = serve(app)
    slow, *kept = connect(server, 3)
    warm([slow, *kept])
    gate.enter(server, slow)
    queued = [client.send(request_bytes()) for client in kept + connect(server, 3)]
    server.signal(signal.SIGTERM)
    server.wait_log("Stopping")
    gate.open()
    assert [client.read().status for client in (slow, *queued)] == [200] * 6
    assert server.wait() == 0


@pytest.mark.parametrize("app", LOOPS)
def test_a_request_whose_client_gave_up_in_the_queue_never_reaches_the_app(serve, gate, connect, app):
    server = serve(app)
    slow, *kept = connect(server, 3)
    warm([slow, *kept])
    gate.enter(server, slow)
    for client in kept + connect(server, 2):
        client.send(request_bytes("/?note=abandoned"))
        client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()
    gate.open()
    server.ask("/?note=last")
    assert server.stop() == 0
    assert "NOTE last" in server.log
    assert "abandoned" not in server.log


def test_a_new_connection_does_not_jump_the_queue(serve, gate, connect):
    server = serve("sample:wsgi", "--max-queue", 3)
    slow, *kept = connect(server, 5)
    warm([slow, *kept])
    gate.enter(server, slow)
    for client in kept:
        client.send(request_bytes("/?note=old"))
    select.select([client.sock for client in kept], [], [], GUARD)  # One is refused, so the rest are queued.
    late = connect(server, 1)[0].send(request_bytes("/?note=new"))
    gate.open()
    late.read()
    assert server.stop() == 0
    assert re.findall(r"NOTE (old|new)", server.log)[:3] == ["old"] * 3


def test_the_excess_of_an_overload_gets_503(serve, gate, connect):
    server = serve("sample:wsgi", "--max-queue", 2)
    gate.enter(server, connect(server, 1)[0])
    clients = [client.send(request_bytes()) for client in connect(server, 6)]
    assert clients[-1].read().status == 503
    gate.open()
    assert [client.read().status for client in clients[:-1]] == [200, 200, 503, 503, 503]


@pytest.mark.parametrize("app", LOOPS)
def test_an_idle_connection_is_closed_after_keep_alive(serve, connect, app):
    server = serve(app, "--keep-alive", "300ms")
    [client] = connect(server, 1)
    assert client.ask().status == 200
    assert client.rest() == b""


@pytest.mark.parametrize("app", LOOPS)
def test_light_load_reaches_every_worker(serve, app):
    server = serve(app, workers=3)
    seen = set()
    until(lambda: seen.add(pid_of(server.ask())) or len(seen) == 3, "each worker to answer")


def test_descriptors_return_to_where_they_began(serve):
    server = serve("sample:wsgi", workers=2)

    def held():
        return sum(psutil.Process(pid).num_fds() for pid in (server.pid, *server.workers()))

    server.ask(headers={"Connection": "close"})
    before = held()
    with ExitStack() as stack:
        warm([stack.enter_context(server.connect()) for _ in range(30)])
    until(lambda: held() <= before)


class Traffic:
    """Keep-alive clients that never retry. Each response must echo the id of its own request."""

    def __init__(self, server, clients=12):
        self.answered = self.failed = 0
        self._server = server
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(clients)
        self._clients = [self._pool.submit(self._run, seed) for seed in range(clients)]

    def _run(self, seed):
        rng, ids = random.Random(seed), itertools.count()
        while not self._stop.is_set():
            with self._server.connect() as client:
                try:
                    while not self._stop.wait(rng.choice([0, 0, 0, 0.001, 0.006])):
                        sent = f"{seed}-{next(ids)}"
                        path = "/sleep?for=0.008&" if rng.random() < 0.005 else "/?"
                        reply = client.ask(f"{path}id={sent}", "POST", body=b"x" * rng.randrange(100))
                        assert reply.text.split()[1] == sent
                        self.answered += 1
                except ConnectionError:
                    self.failed += 1

    def go_on(self):
        goal = self.answered + 200
        until(lambda: self.answered > goal or any(each.done() for each in self._clients))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for client in self._clients:
            client.result()


@pytest.mark.parametrize("flags", [["sample:wsgi"], ["sample:asgi"], ["sample:wsgi", "--threads", 3]])
def test_no_request_fails_through_reloads_and_suspended_workers(serve, flags):
    server = serve(*flags, workers=2)
    with Traffic(server) as traffic:
        for _ in range(4):
            traffic.go_on()
            victim = until(lambda: len(pids := server.workers()) == 2 and pids)[0]
            os.kill(victim, signal.SIGSTOP)
            traffic.go_on()
            os.kill(victim, signal.SIGCONT)
            assert server.reload()
    assert traffic.failed == 0


@pytest.mark.parametrize("app", LOOPS)
def test_each_kill_under_load_fails_at_most_one_request(serve, app):
    server = serve(app, workers=2)
    with Traffic(server) as traffic:
        for kill in range(1, 7):
            traffic.go_on()
            os.kill(pid_of(server.ask(headers={"Connection": "close"})), signal.SIGKILL)
            server.wait_log("killed by SIGKILL", kill)
        traffic.go_on()
    assert traffic.failed <= 6
