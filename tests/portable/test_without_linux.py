"""Serving, reloading and jobs, with Linux's own calls and /proc hidden. See macos/sitecustomize.py."""

import json
import os
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from prefork.jobs import Queue
from tests.support import APPS, GUARD, is_gone, request_bytes, until

HIDDEN = {"PYTHONPATH": f"{Path(__file__).parent / 'macos'}:{APPS}:{APPS.parent.parent}"}
APP = """
    import os, time
    def plain(request):
        if request.path == "/forever":
            print("began")
            while True: time.sleep(1)
        return request.body or "{version}"
    async def on_loop(request):
        return plain(request)
"""
KINDS = [("app:plain", 1), ("app:plain", 3), ("app:on_loop", 1)]


@pytest.fixture
def start(serve, write):
    write("app.py", APP.format(version="old"))
    return lambda *arguments, **options: serve(*arguments, env=HIDDEN, **options)


@pytest.fixture
def command(launch):
    def command(*arguments):
        program = launch(*arguments, env=HIDDEN)
        assert program.wait() == 0, program.log
        return program.log

    return command


@pytest.mark.parametrize(("app", "threads"), KINDS)
def test_no_request_fails_through_a_reload_by_command(start, write, command, app, threads):
    server = start(app, "--threads", threads, workers=2)
    assert not any("eventpoll" in os.readlink(each) for each in Path(f"/proc/{server.pid}/fd").iterdir())

    def visit(_):
        with server.connect() as client:
            until(lambda: {"old": False, "new": True}[client.ask().text])

    with ThreadPoolExecutor(4) as clients:
        visits = clients.map(visit, range(4))
        write("app.py", APP.format(version="new"))
        command("reload")
        list(visits)
    large = os.urandom(8 << 20)
    assert server.ask("/", "POST", body=large).body == large
    command("stop")
    assert server.wait() == 0 and "ERROR" not in server.log


@pytest.mark.parametrize(("app", "threads"), KINDS)
def test_many_connections_are_kept_alive_and_resets_do_no_harm(start, app, threads):
    server = start(app, "--threads", threads)
    clients = [server.connect() for _ in range(300)]
    for _ in range(2):
        for client in clients:
            client.send(request_bytes())
        assert {client.read().text for client in clients} == {"old"}
    assert server.reload()
    assert {client.ask().text for client in clients} == {"old"}
    for client in clients:
        client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.send(request_bytes()).close()
    assert server.ask().text == "old"
    assert server.stop() == 0 and "ERROR" not in server.log and "TOO LONG" not in server.log


def test_preloading_status_and_reloading_on_a_change(start, write, command):
    server = start("app:plain", "--preload", "--reload", "--admin", "127.0.0.1:0")
    write("app.py", APP.format(version="new"))
    server.wait_log("Reloaded")
    until(lambda: server.ask().text == "new")
    assert json.loads(command("status", "--json", "--master", server.pid))["pid"] == server.pid


def test_a_worker_that_never_returns_ends_after_its_master(start):
    server = start("app:plain", "--graceful-timeout", "200ms")
    [worker] = server.workers()
    with server.connect() as client:
        client.send(request_bytes("/forever"))
        server.wait_log("began")
        server.signal(signal.SIGKILL)
        until(lambda: is_gone(worker))


def test_a_hung_request_gets_503(start):
    assert start("app:plain", "--timeout", "500ms").ask("/forever").status == 503


def test_jobs_run_and_outlast_a_crash_and_a_reload(launch, write, command, tmp_path):
    source = f"""
        import os
        from prefork.jobs import Queue
        queue = Queue("sqlite:///{tmp_path}/jobs.db")
        @queue.task(name="double", attempts=2)
        def double(number):
            if not os.path.exists("crashed"):
                open("crashed", "x").close()
                os._exit(3)
            return 2 * number
    """
    write("app.py", source)
    server = launch("work", "app:queue", "-w", 1, env=HIDDEN)
    server.wait_log("Running with")
    double = Queue(f"sqlite:///{tmp_path}/jobs.db").named("double")
    assert double.enqueue(2).wait(GUARD) == 4
    command("reload")
    assert double.enqueue(3).wait(GUARD) == 6
    below = [each.pid for each in psutil.Process(server.pid).children(recursive=True)]
    assert server.stop() == 0
    until(lambda: all(map(is_gone, below)))


def test_the_proxy_relays(start, launch):
    backend = start("app:plain")
    route = f"/=127.0.0.1:{backend.port}"
    proxy = launch("proxy", "--route", route, "-b", "127.0.0.1:0", "-w", 1, env=HIDDEN).wait_listening()
    assert proxy.ask("/", "POST", body=b"through").text == "through"
