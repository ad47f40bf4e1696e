"""Apps that fork, start threads, exit, block, or rearrange logging and asyncio."""

import os
import signal
import socket
import sys

import pytest

from tests.support import is_gone, request_bytes, until


def open_gate(fifo):
    with open(fifo, "wb") as gate:
        gate.write(b"!")


@pytest.mark.parametrize("flags", [("handler",), ("handler", "--threads", 2), ("async_handler",)], ids=str)
def test_a_forked_child_neither_answers_nor_goes_on_serving(serve, flags):
    server = serve(f"habits:{flags[0]}", *flags[1:])
    with server.connect() as client:
        pid = client.ask().text
        assert client.ask("/fork?then=exit").text == "7"
        assert client.ask("/fork?then=raise").text == "1"
        assert client.ask("/fork?then=return").text == "0"
        assert client.ask().text == pid
    assert "RuntimeError: in the child" in server.log


def is_refused(server):
    with socket.socket() as sock:
        return sock.connect_ex((server.host, server.port)) != 0


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_pool_holds_neither_the_connection_nor_the_port(serve, method):
    server = serve("habits:handler")
    (worker,) = server.workers()
    with server.connect() as client:
        child = int(client.ask(f"/pool?method={method}", headers={"Connection": "close"}).text)
        try:
            assert client.rest() == b""
            # Left to run, the template would shut the port for every holder, and the worker would end its pool.
            everyone = (worker, *server.templates(), server.pid)
            for pid in everyone:
                os.kill(pid, signal.SIGSTOP)
            for pid in everyone:
                os.kill(pid, signal.SIGKILL)
            until(lambda: is_gone(worker) and is_gone(server.pid))
            until(lambda: is_refused(server), "the port to close")  # The child may not have run yet.
            assert not is_gone(child)
        finally:
            os.kill(child, signal.SIGKILL)


def test_a_crash_is_seen_by_the_client_although_a_child_lives_on(serve):
    server = serve("habits:handler")
    with server.connect() as client:
        client.send(request_bytes("/pool-then-crash"))
        child = int(server.wait_log(r"NOTE child (\d+)")[1])
        try:
            assert client.rest() == b""
        finally:
            os.kill(child, signal.SIGKILL)


@pytest.mark.parametrize("flags", [("handler",), ("handler", "--threads", 2), ("async_handler",)], ids=str)
def test_a_forked_child_can_be_terminated_at_once(serve, flags):
    server = serve(f"habits:{flags[0]}", *flags[1:])
    assert [server.ask("/terminate").text for _ in range(3)] == [str(-signal.SIGTERM)] * 3


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="get_event_loop() no longer makes a loop")
def test_the_loop_that_an_app_takes_at_import_is_the_one_that_runs(serve, write):
    write(
        "app.py",
        """
        import asyncio

        loop = asyncio.get_event_loop()
        answer = loop.create_task(asyncio.sleep(0.01, "warm"))

        async def handler(request):
            return await answer
        """,
    )
    server = serve("app:handler")
    assert server.ask().text == "warm"
    assert server.stop() == 0
    assert "Traceback" not in server.log


@pytest.mark.parametrize("threads", [1, 2])
def test_a_thread_that_a_request_started_is_waited_for(serve, tmp_path, threads):
    os.mkfifo(fifo := tmp_path / "gate")
    server = serve("habits:handler", "--threads", threads)
    server.ask(f"/thread?fifo={fifo}")
    gate = os.open(fifo, os.O_RDWR)
    os.write(gate, b"!")
    assert server.stop() == 0
    os.close(gate)
    assert "NOTE done" in server.log


def test_tracebacks_survive_logging_that_is_configured_late(serve):
    server = serve("habits:handler")
    assert server.ask("/logging").status == 500
    server.stop()
    assert "RuntimeError: after dictConfig" in server.log


@pytest.mark.parametrize("code", [-1, -9, 256])
def test_any_exit_code_but_zero_replaces_the_worker(serve, code):
    server = serve("sample:handler")
    assert server.ask(f"/exit?code={code}").status == 500
    until(lambda: len(server.log.split("leaving unasked")) > 1)
    (worker,) = [int(server.wait_log(r"pid (\d+)\) is leaving")[1])]
    until(lambda: is_gone(worker))
    assert server.ask().status == 200
    server.stop()
    assert "killed by" not in server.log and "Traceback" not in server.log


def test_an_exit_in_a_task_of_the_request_is_an_exit_in_the_request(serve):
    server = serve("habits:asgi")
    with server.connect() as client:
        pid = client.ask().text
        assert client.ask("/exit-in-task?code=0").status == 500
        assert client.ask().text == pid
        assert client.ask("/exit-in-task?code=3").status == 500
        until(lambda: client.ask().text != pid)


def test_a_task_factory_may_wrap_coroutines(serve):
    server = serve("habits:asgi")
    with server.connect() as client:
        assert [client.ask(path).status for path in ("/factory", "/", "/")] == [200] * 3


@pytest.mark.parametrize("app", ["asgi", "async_handler"])
def test_a_stray_cancellation_is_logged(serve, app):
    server = serve(f"habits:{app}")
    assert server.ask("/cancelled").status == 500
    server.stop()
    assert "Exception in GET /cancelled" in server.log


def test_a_piece_is_sent_although_the_app_then_blocks(serve, tmp_path):
    server = serve("habits:asgi")
    for name in ("one", "two"):
        os.mkfifo(tmp_path / name)
    with server.connect() as client:
        response = client.send(request_bytes(f"/?id=end&fifo={tmp_path}/")).begin()
        for name in ("one", "two"):
            assert response.read(3) == name.encode()
            open_gate(tmp_path / name)
        assert response.read() == b"end"


def test_a_stream_that_blocks_between_pieces_is_not_a_hang(serve):
    server = serve("habits:asgi", "--timeout", 1)
    assert server.ask("/?ticks=40&id=end").text == "." * 40 + "end"


def test_a_pipeline_that_ends_with_a_half_close_is_answered_in_order(serve):
    server = serve("habits:asgi")
    for slow in range(3):
        with server.connect() as client:
            client.send(b"".join(request_bytes(f"/?id={n}&sleep={0.02 * (n == slow)}") for n in range(4)))
            client.sock.shutdown(socket.SHUT_WR)
            assert [client.read().text for _ in range(4)] == [*"0123"]


@pytest.mark.parametrize("app", ["handler", "asgi"])
@pytest.mark.parametrize("before", [1, 2, 3])
def test_a_half_close_does_not_cut_the_last_answer_of_a_pipeline(serve, app, before):
    server = serve(f"sample:{app}")
    (worker,) = server.workers()
    with server.connect() as client:
        os.kill(worker, signal.SIGSTOP)
        client.send(request_bytes() * before + request_bytes("/bytes?size=30000000"))
        client.sock.shutdown(socket.SHUT_WR)
        os.kill(worker, signal.SIGCONT)
        assert [client.read().status for _ in range(before)] == [200] * before
        assert len(client.read().body) == 30000000
