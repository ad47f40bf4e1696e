"""The restart rule, recycling, and how a server ends."""

import os
import re
import signal
import socket
from contextlib import ExitStack

import psutil
import pytest

from tests.ops.support import ADMIN, Traffic, ask_admin, release, version
from tests.support import is_gone, request_bytes, until


@pytest.mark.parametrize(
    ("path", "ending"), [("/kill", "was killed by SIGKILL"), ("/quit?code=3", "exited with code 3")]
)
def test_a_worker_that_dies_is_replaced(serve, path, ending):
    server = serve("sample:handler")
    first = server.ask().text
    with server.connect() as client:
        assert client.send(request_bytes(path)).rest() == b""
    assert server.ask().text != first
    server.wait_log(rf"Worker 1 \(pid {first}\) {ending}. Replacing it.")


def test_a_worker_that_exits_0_is_not_replaced_and_the_master_follows_the_last(serve):
    server = serve("sample:handler", workers=2)
    for count in (1, 2):
        assert server.ask().status == 200
        with server.connect() as client:
            client.send(request_bytes("/quit?code=0")).rest()
        server.wait_log("exited with code 0. It is not replaced.", count)
    assert server.wait() == 0


@pytest.mark.parametrize("interface", ["handler", "asgi"])
def test_sys_exit_in_a_request_answers_500_and_ends_the_worker_only_if_not_0(serve, interface):
    server = serve(f"sample:{interface}")
    first = server.ask().text
    assert server.ask("/exit?code=0").status == 500
    assert server.ask().text == first
    assert server.ask("/exit?code=4").status == 500
    until(lambda: is_gone(int(first)))
    assert server.ask().text != first


def test_term_to_one_worker_replaces_it_without_a_failed_request(serve):
    server = serve("sample:wsgi")
    [first] = server.workers()
    with Traffic(server) as traffic:
        os.kill(first, signal.SIGTERM)
        until(lambda: is_gone(first))
        traffic.wait_for(8)


def test_a_crash_loop_gets_growing_delays_and_recovers(serve, write, tmp_path):
    write("app.py", release("well", "if os.path.exists('outage'): raise OSError('no database')"))
    server = serve("app:app", *ADMIN)
    outage = write("outage", "")
    os.kill(int(server.ask().text.split()[1]), signal.SIGKILL)
    delays = [float(server.wait_log(r"Replacing it in (\S+)s.\n.*Traceback", n)[1]) for n in (1, 2, 3)]
    assert delays == [0.2, 0.4, 0.8]
    assert ask_admin(server, "/readyz").text == "no worker is ready\n"
    with server.connect() as patient:
        patient.send(request_bytes())
        outage.unlink()
        assert patient.read().text.startswith("well")
    assert ask_admin(server, "/readyz").status == 200


def test_workers_serve_on_when_their_template_dies_and_are_still_replaced(serve, write):
    write("app.py", release("pinned"))
    server = serve("app:app")
    [worker] = server.workers()
    os.kill(server.templates()[0], signal.SIGKILL)
    server.wait_log("The template was killed")
    assert server.ask().text == f"pinned {worker}"
    write("app.py", release("edited"))
    os.kill(worker, signal.SIGKILL)
    server.wait_log("Replacing it")
    assert version(server) == "pinned"
    assert server.stop() == 0


def test_a_worn_worker_serves_until_its_replacement_has_loaded(serve, write, gate, tmp_path, anyone):
    wait = f"if os.path.exists('slow'): print('importing'); open('{tmp_path}/gate', 'rb', 0).read(1)"
    write("app.py", release("any", wait))
    server = serve("app:app", "--max-requests", 10, workers=2, command=anyone)
    write("slow", "")
    with Traffic(server, longest_pause=0) as traffic:
        server.wait_log("Recycling", 2)
        server.wait_log("importing")
        traffic.wait_for(1000)
        assert server.log.count("importing") == 1, "workers are recycled one at a time"
        gate.open()
        server.wait_log("Recycling", 6)


@pytest.mark.parametrize("limit", [("--max-age", "200ms"), ("--max-memory", "1M")])
def test_workers_are_recycled_by_age_and_by_memory(serve, limit):
    server = serve("sample:asgi", *limit)
    [first] = server.workers()
    with Traffic(server) as traffic:
        server.wait_log(f"Recycling worker 1.*{limit[0]}")
        until(lambda: is_gone(first))
        traffic.wait_for(4)


def test_memory_that_is_shared_does_not_count_towards_max_memory(serve, write):
    source = """
        import os
        shared, private = b"x" * (100 << 20), []
        def app(request):
            private.append(b"y" * (60 << 20))
            return str(os.getpid())
    """
    write("app.py", source)
    server = serve("app:app", "--preload", "--max-memory", "50M", workers=2)
    swollen = server.ask().text
    until(lambda: is_gone(int(swollen)))
    assert re.findall(r"Recycling worker \d+ \(pid (\d+)", server.log) == [swollen]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_requests_that_are_queued_at_a_stop_are_answered(serve, gate, anyone, number):
    server = serve("sample:wsgi", command=anyone)
    with ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in range(6)]
        clients[0].send(request_bytes(gate.path))
        server.wait_log("NOTE gated")
        for client in clients[1:]:
            client.send(request_bytes())
        server.signal(number)
        server.wait_log("Stopping")
        gate.open()
        assert [client.read().status for client in clients] == [200] * 6
    assert server.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_is_a_graceful_stop(serve, gate, number):
    server = serve("sample:wsgi", workers=2)
    with server.connect() as client:
        client.send(request_bytes(gate.path))
        server.wait_log("NOTE gated")
        os.killpg(server.pid, number)
        server.wait_log("Stopping")
        gate.open()
        assert client.read().status == 200
    assert server.wait() == 0
    assert "ERROR" not in server.log and "Traceback" not in server.log


@pytest.mark.parametrize("how", ["second INT", "QUIT", "deadline"])
def test_a_stop_need_not_wait_for_ever(serve, gate, how):
    server = serve("sample:wsgi", "--graceful-timeout", "200ms" if how == "deadline" else "1h")
    [worker] = server.workers()
    with server.connect() as client:
        client.send(request_bytes(gate.path))
        server.wait_log("NOTE gated")
        server.signal(signal.SIGINT)
        server.wait_log("Stopping")
        if how != "deadline":
            server.signal(signal.SIGQUIT if how == "QUIT" else signal.SIGINT)
        assert server.wait() == 0
    assert is_gone(worker)


def test_an_endless_stream_is_told_at_a_reload_and_at_a_stop(serve):
    server = serve("sample:wsgi", "--graceful-timeout", "900ms")
    for count, number in enumerate((signal.SIGHUP, signal.SIGTERM), 1):
        with server.connect() as client:
            client.send(request_bytes("/stream?count=0&size=1&pause=0.01")).begin()
            server.signal(number)
            server.wait_log("NOTE stream closed", count)
    assert server.wait() == 0


@pytest.mark.parametrize("flags", [(), ("--preload",)])
def test_nothing_outlives_a_killed_master_whether_idle_hung_or_importing(serve, write, anyone, flags):
    source = """
        import ctypes, os
        def hang(what):
            print(what)
            while True:
                ctypes.PyDLL(None).sleep(600)
        if os.path.exists("slow"):
            hang("importing")
        def app(request):
            hang("hung")
    """
    write("app.py", source)
    server = serve("app:app", "--graceful-timeout", "300ms", *flags, workers=2, command=anyone)
    with server.connect() as client:
        client.send(request_bytes())
        server.wait_log("hung")
        write("slow", "")
        server.signal(signal.SIGHUP)
        server.wait_log("importing")
        family = [each.pid for each in psutil.Process(server.pid).children(recursive=True)]
        server.signal(signal.SIGKILL)
        until(lambda: all(map(is_gone, family)), "the workers to end")
    socket.create_server((server.host, server.port)).close()


def test_ttin_and_ttou_add_and_remove_a_worker_but_never_the_last(serve):
    server = serve("sample:handler")
    with Traffic(server) as traffic:
        for number, count in ((signal.SIGTTIN, 2), (signal.SIGTTOU, 1), (signal.SIGTTOU, 1)):
            server.signal(number)
            until(lambda count=count: len(server.workers()) == count)
            traffic.wait_for(8)
    assert re.findall(r"Scaling from (\d) to (\d)", server.log) == [("1", "2"), ("2", "1")]


def test_a_stop_lets_a_replacement_start_if_requests_wait_for_it(serve, write):
    source = """
        import os, time
        from sample import handler, note
        while os.path.exists("hold"):
            note("held")
            time.sleep(0.05)
    """
    write("app.py", source)
    server = serve("app:handler")
    hold = write("hold", "")
    os.kill(*server.workers(), signal.SIGKILL)
    server.wait_log("NOTE held")
    with server.connect() as client:
        client.send(request_bytes())
        server.signal(signal.SIGTERM)
        server.wait_log("NOTE held", server.log.count("NOTE held") + 3)
        hold.unlink()
        assert client.read().status == 200
    assert server.wait() == 0
