"""A worker's life, from fork to exit."""

import os
import signal
import socket

import psutil
import pytest

from prefork import PreforkError
from tests.support import GUARD, Client, is_gone, request_bytes, until


def running(source):
    return f"puppet:run({source!r})"


def connect(cluster):
    return Client(socket.create_connection(cluster.addresses[0], GUARD))


def test_events_come_in_order_and_say_what_node_says(make):
    cluster, events = make("puppet:handler()")
    states = []
    for name in ("fork", "disconnect", "exit"):
        cluster.on(
            name, lambda w, *_: states.append((w.pid, w.is_connected(), w.is_dead(), list(cluster.workers)))
        )
    with cluster:
        worker, address = events.wait("listening")
        assert address.port and cluster.url == f"http://{address}" == f"http://127.0.0.1:{address.port}"
        assert cluster.workers == {1: worker} and not worker.exited_after_disconnect
        worker.send("who")
        assert events.messages(1, 1) == [[1, 0, worker.pid]]
    assert events.names(1) == ["fork", "online", "listening", "ready", "disconnect", "exit"]
    pid = worker.pid
    assert states == [(pid, True, False, [1]), (pid, False, False, [1]), (pid, False, True, [])]
    assert events.wait("exit") == (worker, 0, None) and worker.exited_after_disconnect


def test_a_listening_listener_can_already_be_served(make):
    cluster, _ = make("puppet:handler()")
    replies = []

    @cluster.on("listening")
    def ask(worker, address):
        with connect(cluster) as client:
            replies.append(client.ask(headers={"Connection": "close"}).text)
        cluster.disconnect()

    cluster.run()
    assert replies == ["1"]


@pytest.mark.parametrize(
    ("source", "code", "name"),
    [
        ("pass", 0, None),
        ("sys.exit(25)", 25, None),
        ("1 / 0", 1, None),
        ("os._exit(255)", 255, None),
        ("os.kill(os.getpid(), 9)", None, "SIGKILL"),
    ],
)
def test_exit_gives_the_code_or_the_signal_after_disconnect(make, source, code, name):
    cluster, events = make(run=running(source), restart=False)
    cluster.run()
    assert events.names(1) == ["fork", "online", "ready", "disconnect", "exit"]
    [(worker, *status)] = events.of("exit")
    assert status == [code, name] and not worker.exited_after_disconnect


def test_a_crashed_worker_is_replaced_in_its_slot_with_its_environment_and_a_new_id(make):
    cluster, events = make(run="puppet:main")
    forked = cluster.fork({"ROLE": 7})
    with cluster:
        forked.send({"exit": 3})
        assert events.wait("exit") == (forked, 3, None)
        [heir] = events.wait("ready", 3)
        assert (forked.id, forked.slot, heir.slot) == (2, 1, 1)
        cluster.broadcast({"env": "ROLE"})
        assert (events.messages(1, 1), events.messages(3, 1)) == ([None], ["7"])


@pytest.mark.parametrize(
    "leave", [lambda w: w.disconnect(), lambda w: w.send("leave")], ids=["master", "worker"]
)
def test_a_worker_disconnected_from_either_side_is_not_replaced(make, leave):
    cluster, events = make(run="puppet:main")
    cluster.on("ready", leave)
    cluster.run()
    [(worker, code, _)] = events.of("exit")
    assert code == 0 and worker.exited_after_disconnect
    with pytest.raises(PreforkError, match="worker 1 has disconnected"):
        worker.send("hello")


@pytest.mark.parametrize(
    ("source", "how", "died_by"),
    [
        ("while True: pass", None, "SIGTERM"),
        ("while True: pass", "SIGKILL", "SIGKILL"),
        ("worker.wait()", signal.SIGUSR1, "SIGUSR1"),
        ("sum(range(10**15))", None, "SIGKILL"),
    ],
)
def test_a_killed_worker_dies_even_while_spinning_and_is_replaced(make, source, how, died_by):
    cluster, events = make(run=running(f"worker.send(1)\n{source}"))
    cluster.start()
    worker, _ = events.wait("message")
    if "sum" in source:
        _wait_until_it_has_spun(worker.pid)
    worker.kill(how)
    assert events.wait("exit") == (worker, None, died_by) and not worker.exited_after_disconnect
    events.wait("ready", 2)


def _wait_until_it_has_spun(pid):
    before = psutil.Process(pid).cpu_times().user
    until(lambda: psutil.Process(pid).cpu_times().user > before + 0.05)


def test_killing_a_worker_that_is_starting_does_not_fail_the_start(make):
    cluster, events = make("puppet:handler()", workers=0)
    cluster.fork().kill()
    with cluster:
        assert events.wait("exit", 1)[1:] == (None, "SIGTERM")
        events.wait("ready", 2)


@pytest.mark.parametrize("kind", [{"app": "puppet:asgi()"}, {"app": "puppet:wsgi()"}, {"run": "puppet:main"}])
def test_disconnect_straight_after_fork_is_a_clean_exit_however_often_it_is_asked(make, kind):
    cluster, events = make(**kind, workers=0)
    worker = cluster.fork()
    worker.disconnect()
    worker.disconnect()
    cluster.on("online", lambda _: (cluster.disconnect(), cluster.disconnect()))
    cluster.on("exit", lambda *_: (worker.disconnect(), worker.kill()))
    cluster.run()
    assert events.names(1) == ["fork", "online", "disconnect", "exit"]
    assert events.wait("exit") == (worker, 0, None) and worker.exited_after_disconnect


def test_disconnect_waits_for_an_open_request(make, tmp_path):
    cluster, events = make("puppet:wsgi()", threads=2)
    with cluster, connect(cluster) as client:
        client.send(request_bytes("/slow"))
        events.wait("message")
        cluster.disconnect()
        assert events.messages(1, 2) == ["/slow", "draining"]
        (tmp_path / "finish").touch()
        assert client.read().text == "1"
    assert events.wait("exit")[1:] == (0, None)


def test_a_second_disconnect_can_bring_the_deadline_forward(make):
    cluster, events = make(run=running("worker.send(1); time.sleep(1000)"), graceful_timeout=1000)
    cluster.start()
    worker, _ = events.wait("message")
    worker.disconnect()
    worker.disconnect(timeout=0.05)
    cluster.wait(GUARD)
    assert events.wait("exit") == (worker, None, "SIGKILL") and worker.exited_after_disconnect


def test_without_restart_the_port_stays_open_until_the_program_forks(make):
    cluster, events = make("puppet:handler()", restart=False)
    clients = []
    cluster.on("ready", lambda worker: worker.kill() if worker.id == 1 else None)

    @cluster.on("exit")
    def restart(worker, code, signal):
        if worker.id == 1:
            clients.append(connect(cluster).send(request_bytes(headers={"Connection": "close"})))
            cluster.after(0.05, cluster.fork)

    cluster.on("message", lambda *_: cluster.disconnect())
    cluster.run()
    with clients[0] as client:
        assert client.read().text == "2"
    assert len(events.of("fork")) == 2


def test_an_exit_listener_that_always_forks_restarts_but_cannot_prevent_a_stop(make):
    cluster, events = make(run=running("worker.id < 3 or worker.wait()"), restart=False)
    forked = []
    cluster.on("exit", lambda *_: forked.append(cluster.fork()))
    cluster.on("ready", lambda worker: cluster.disconnect() if worker.id == 3 else None)
    cluster.run()
    assert [worker.id for (worker,) in events.of("fork")] == [1, 2, 3]
    assert [worker.is_dead() for worker in forked] == [True] * 3 and not cluster.workers


def test_the_death_of_a_template_is_survived_with_events_in_order(make):
    cluster, events = make(run="puppet:main")
    with cluster:
        worker = cluster.workers[1]
        os.kill(psutil.Process(worker.pid).ppid(), signal.SIGKILL)
        worker.kill()
        events.wait("ready", 2)
        assert events.names(1)[-2:] == ["disconnect", "exit"]
        until(lambda: is_gone(worker.pid))
