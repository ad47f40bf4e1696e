"""--timeout finds a hang wherever it is, and nothing else."""

import os
import signal
import time

import psutil
import pytest

from tests.support import is_gone, request_bytes, until

APP = """
    import asyncio, ctypes, os, threading, time

    def in_sleep():
        time.sleep(600)

    def in_a_loop():
        while True: pass

    def in_c():
        while True: ctypes.PyDLL(None).sleep(600)  # PyDLL keeps the GIL.

    def in_the_background():
        threading.Timer(0.2, in_c).start()

    def blocking(request):
        if request.path != "/":
            globals()[request.path[1:]]()
        return str(os.getpid())

    async def on_the_loop(request):
        await asyncio.sleep(float(request.query.get("await", 0)))
        return blocking(request)
"""


@pytest.mark.parametrize(
    ("app", "where", "threads", "kept_alive"),
    [
        ("blocking", "in_sleep", 1, False),
        ("blocking", "in_a_loop", 1, True),
        ("blocking", "in_c", 1, False),
        ("blocking", "in_sleep", 3, True),
        ("blocking", "in_c", 3, False),
        ("on_the_loop", "in_sleep", 1, False),
        ("on_the_loop", "in_c", 1, True),
    ],
)
def test_a_hang_is_logged_with_its_stack_and_capacity_returns(
    serve, write, ordinary, app, where, threads, kept_alive
):
    write("app.py", APP)
    server = serve(f"app:{app}", "--timeout", "500ms", "--threads", threads, command=ordinary)
    [hung] = server.workers()
    with server.connect() as client:
        if kept_alive:
            client.ask()
        assert client.ask(f"/{where}?token=secret", "POST", body=b"").status == 503
    server.wait_log(rf"\(--timeout\) in POST /{where}\. .*\n.*app.py\", line \d+ in {where}\n")
    assert "secret" not in server.log
    until(lambda: is_gone(hung))
    assert server.ask().status == 200
    assert server.log.count("has been stuck") == 1


@pytest.mark.parametrize("threads", [1, 3])
def test_a_thread_of_the_app_that_keeps_the_gil_is_named_in_place_of_a_request(serve, write, threads):
    write("app.py", APP)
    server = serve("app:blocking", "--timeout", "500ms", "--threads", threads)
    [hung] = server.workers()
    server.ask("/in_the_background")
    server.wait_log(r"(?s)outside any request.* in in_c\n")
    until(lambda: is_gone(hung))
    assert "/in_the_background" not in server.log


def test_other_threads_finish_their_requests_when_one_hangs(serve, gate):
    server = serve("sample:wsgi", "--timeout", "500ms", "--threads", 2)
    with server.connect() as hung, server.connect() as healthy:
        hung.send(request_bytes(gate.path))
        server.wait_log("NOTE gated")
        assert healthy.ask("/stream?count=20&size=1&pause=0.06").body == b"x" * 20
        assert hung.read().status == 503


def test_a_long_stream_and_a_long_wait_are_not_hangs(serve, write):
    write("app.py", APP)
    streaming, waiting = (serve(app, "--timeout", "500ms") for app in ("sample:wsgi", "app:on_the_loop"))
    with waiting.connect() as client:
        client.send(request_bytes("/?await=1.2"))
        assert streaming.ask("/stream?count=24&size=1&pause=0.05").body == b"x" * 24
        assert client.read().status == 200
    assert "stuck" not in streaming.log + waiting.log


def test_time_for_which_the_whole_server_was_suspended_counts_against_nobody(serve):
    server = serve("sample:handler", "--timeout", "500ms")
    [worker] = server.workers()
    os.killpg(server.pid, signal.SIGSTOP)
    time.sleep(1.3)
    ran = psutil.Process(server.pid).num_ctx_switches
    before = ran().voluntary
    server.signal(signal.SIGCONT)
    until(lambda: ran().voluntary > before, "the master to look round")
    os.killpg(server.pid, signal.SIGCONT)
    assert server.ask("/sleep?for=0.2").text == str(worker)
    assert "stuck" not in server.log
