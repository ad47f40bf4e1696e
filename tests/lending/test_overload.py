"""Overload and shortage, with real processes."""

import asyncio
import os
import random
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.ops.support import ADMIN, NOBODY, as_ordinary_user, metrics, status
from tests.support import GUARD, PREFORK, Program, request_bytes, until

LOOPS = ["sample:wsgi", "sample:asgi"]


def queued(server):
    return metrics(server)["queued_requests"]


@pytest.mark.parametrize("app", LOOPS)
def test_a_read_whose_client_has_left_is_skipped_and_a_write_is_run(serve, gate, connect, app):
    server = serve(app, *ADMIN)
    gate.enter(server, connect(server, 1)[0])
    clients = connect(server, 6)
    for client, method in zip(clients, ["GET", "POST", "HEAD"] * 2, strict=True):
        client.send(request_bytes(f"/?note={method}", method))
    until(lambda: queued(server) == 6)
    for client in clients:
        client.close()
    until(lambda: metrics(server)["refusals_total{cause=client_left}"] == 4)
    gate.open()
    server.wait_log("NOTE POST", 2)
    assert server.stop() == 0
    assert not re.search("NOTE (GET|HEAD)", server.log)


def test_a_request_that_waits_too_long_is_refused_counted_and_logged(serve, gate, connect):
    server = serve("sample:wsgi", "--queue-timeout", "200ms", *ADMIN)
    slow, *clients = connect(server, 4)
    gate.enter(server, slow)
    for client in clients:
        client.send(request_bytes("/orders?note=secret", "POST", body=b"one"))
    replies = [client.read() for client in clients]
    assert [(each.status, each.headers["Retry-After"]) for each in replies] == [(503, "1")] * 3
    server.wait_log(r"Refused POST /orders without running it: .*--queue-timeout", 3)
    assert metrics(server)["refusals_total{cause=queue_timeout}"] == 3
    gate.open()
    assert (slow.read().status, server.stop(), "secret" in server.log) == (200, 0, False)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGQUIT])
def test_what_a_stop_leaves_in_the_queue_is_refused_and_logged(serve, gate, connect, number):
    server = serve("sample:wsgi", "--graceful-timeout", "500ms", *ADMIN)
    slow, *clients = connect(server, 4)
    gate.enter(server, slow)
    for client in clients:
        client.send(request_bytes("/orders", "POST", body=b"one"))
    until(lambda: queued(server) == 3)
    server.signal(number)
    server.wait()
    assert [client.read().status for client in clients] == [503] * 3
    assert server.log.count("Refused POST /orders without running it: the server stopped") == 3


def test_once_clients_keep_leaving_the_rest_are_refused_before_they_would(serve, gate, connect):
    server = serve("sample:wsgi", *ADMIN)
    gate.enter(server, connect(server, 1)[0])

    async def visit():
        reader, writer = await asyncio.open_connection(server.host, server.port)
        writer.write(request_bytes())
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                answers.append(await reader.read())
        writer.close()

    async def flood():
        async with asyncio.timeout(GUARD), asyncio.TaskGroup() as visits:
            while not answers:
                visits.create_task(visit())
                await asyncio.sleep(0.02)  # the rate of arrivals

    answers = []
    asyncio.run(flood())
    assert answers[0].startswith(b"HTTP/1.1 503") and b"retry-after" in answers[0]
    assert metrics(server)["refusals_total{cause=overloaded}"] >= len(answers)
    gate.open()
    assert server.ask().status == 200


ASYNC = """
    import asyncio, time
    arrived, everyone, in_hand = 0, asyncio.Event(), 0

    async def handler(request):
        global arrived, in_hand
        if request.path == "/meet":
            arrived += 1
            if arrived == int(request.query["of"]):
                everyone.set()
            await everyone.wait()
            return "met"
        in_hand += 1
        found = in_hand
        await asyncio.sleep(0.01)
        if request.path == "/block":
            time.sleep(0.02)
        else:
            until = time.thread_time() + 0.02
            while time.thread_time() < until:
                pass
        in_hand -= 1
        return str(found)
"""


def test_requests_that_merely_await_all_run_at_once(serve, write, connect):
    write("app.py", ASYNC)
    server = serve("app:handler")
    clients = [client.send(request_bytes("/meet?of=800")) for client in connect(server, 800)]
    assert {client.read().text for client in clients} == {"met"}


@pytest.mark.parametrize("path", ["/compute", "/block"])
def test_a_loop_that_knows_its_requests_to_be_costly_leaves_most_of_a_burst_in_the_master(
    serve, write, connect, path
):
    write("app.py", ASYNC)
    server = serve("app:handler")

    def most_in_hand():
        clients = [client.send(request_bytes(path)) for client in connect(server, 100)]
        return max([int(client.read().text) for client in clients])

    # A lane learns only at a sweep that finds it busy, so it may take more than one burst to teach it.
    assert any(most_in_hand() < 60 for _ in range(5))


@pytest.mark.parametrize("kept_alive", [False, True])
def test_no_request_waits_for_a_worker_whose_gil_is_held(serve, write, connect, tmp_path, kept_alive):
    write(
        "app.py",
        """
        import ctypes, os
        def handler(request):
            if request.path == "/hold":
                gate = os.open("gate", os.O_RDWR)
                keeping_the_gil = ctypes.PyDLL(None)
                keeping_the_gil.write(1, b"holding\\n", 8)
                keeping_the_gil.read(gate, ctypes.create_string_buffer(1), 1)
            return str(os.getpid())
        """,
    )
    os.mkfifo(tmp_path / "gate")
    server = serve("app:handler", "--threads", 4, "--timeout", 0, workers=2)
    clients = connect(server, 8 * kept_alive)
    for client in clients:
        client.ask()
    # A thread that had answered, and not yet let go of its connection, would be caught by the GIL too.
    until(lambda: not any(each["connections"] or each["running"] for each in status(server)["workers"]))
    holder = connect(server, 1)[0].send(request_bytes("/hold"))
    server.wait_log("holding")
    answered_by = {client.ask().text for client in clients} | {server.ask().text for _ in range(8)}
    (tmp_path / "gate").write_bytes(b".")
    assert holder.read().text not in answered_by


def test_those_who_fill_the_spill_space_are_the_ones_to_go(serve, connect):
    server = serve("sample:wsgi", "--max-spill", "24M", *ADMIN, workers=2)
    hogs = connect(server, 2)
    for hog in hogs:
        hog.send(request_bytes("/digest", "POST", {"Content-Length": 12 << 20}) + bytes(11 << 20))
    assert [server.ask("/digest", "POST", body=bytes(20 << 20)).status for _ in range(2)] == [200] * 2
    assert [hog.read().status for hog in hogs] == [503] * 2
    assert metrics(server)["refusals_total{cause=spill}"] == 2


def test_an_app_whose_reader_keeps_up_waits_when_there_is_no_spill_space(serve, connect):
    server = serve("sample:wsgi", "--max-spill", "0")
    assert len(server.ask("/stream?count=200&size=500000").body) == 100_000_000


def test_a_stalled_reader_does_not_hold_its_worker_when_there_is_no_spill_space(serve, connect):
    server = serve("sample:wsgi", "--max-spill", "1M", "--client-timeout", "10m")
    connect(server, 1)[0].send(request_bytes("/stream?count=0&size=500000"))
    server.wait_log("Dropping a client that reads too slowly")
    assert server.ask().status == 200


@pytest.mark.parametrize("app", LOOPS)
def test_near_the_descriptor_limit_no_request_on_an_open_connection_fails(serve, app):
    server = serve(app, workers=2, command=[*as_ordinary_user(256), *PREFORK])

    async def visit(rng):
        while not reloading.done():
            reader, writer = await asyncio.open_connection(server.host, server.port)
            head = b""
            while not (reloading.done() or b"connection: close" in head):
                writer.write(request_bytes("/bytes?size=1"))
                head = await reader.readuntil(b"\r\n\r\nx")
                await asyncio.sleep(rng.choice([0, 0.005, 0.02]))
            writer.close()

    async def crowd():
        await asyncio.gather(*(visit(random.Random(seed)) for seed in range(300)))

    with ThreadPoolExecutor(1) as pool:
        reloading = pool.submit(lambda: server.wait_log("ulimit -n") and [server.reload() for _ in range(2)])
        asyncio.run(crowd())
    assert reloading.result() == [True, True]


HOARDER = """
import socket, sys, time
pairs = []
try:
    while True:
        pairs.append(socket.socketpair())
        socket.send_fds(pairs[-1][0], [b"."], [0] * 200)
except OSError:
    print("hoarding", flush=True)
    time.sleep(600)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a user of its own, so as to disturb no other process")
def test_requests_wait_with_a_warning_while_descriptors_cannot_be_passed(serve, gate, connect, tmp_path):
    user = [word.replace(str(NOBODY), str(NOBODY - 7)) for word in as_ordinary_user(256)]
    server = serve("sample:wsgi", command=[*user, *PREFORK])
    slow, waiting = connect(server, 2)
    gate.enter(server, slow)
    hoarder = Program([*user, sys.executable, "-c", HOARDER], tmp_path)
    try:
        hoarder.wait_log("hoarding")
        waiting.send(request_bytes())
        server.wait_log("too many descriptors in flight")
    finally:
        hoarder.process.kill()
        hoarder.wait()
    gate.open()
    assert [slow.read().status, waiting.read().status] == [200, 200]
