"""The promises over TLS, and the life of a front."""

import asyncio
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from websockets.asyncio.client import connect as connect_websocket

from tests.front.support import FILES, TRUSTING, Gate, connect, issue, metrics, titled
from tests.http.support import send_until_stalled
from tests.support import GUARD, PREFORK, is_gone, need, request_bytes, until

INTERFACES = ["handler", "wsgi", "asgi"]


@pytest.mark.parametrize("interface", INTERFACES)
def test_no_request_waits_behind_a_busy_worker(secure, tmp_path, interface):
    server, gate = secure(f"sample:{interface}", workers=2), Gate(tmp_path)
    with ExitStack() as stack:
        first, *others = (stack.enter_context(connect(server)) for _ in range(8))
        for client in (first, *others):
            client.ask()
        first.send(request_bytes(gate.path))
        busy = server.wait_log(r"gated in (\d+)")[1]
        assert busy not in {client.ask().text for client in others}
        gate.open()
        assert first.read().text == busy


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_reloads_under_load_fail_nothing_and_leave_the_front_alone(secure, interface):
    server, done, seen = secure(f"sample:{interface}"), threading.Event(), []
    fronts = titled(server, "front")

    def visit():
        with connect(server) as client:
            while not done.is_set():
                seen.append(client.ask("/", "POST", body=b"x"))

    visitors = [threading.Thread(target=visit) for _ in range(3)]
    with connect(server) as idle:
        before = idle.ask().text
        for each in visitors:
            each.start()
        reloaded = [server.reload() for _ in range(3)]
        alive = [each.is_alive() for each in visitors]
        done.set()
        for each in visitors:
            each.join()
        assert all(reloaded) and all(alive) and idle.ask().text != before
    assert {(each.status, each.headers["Connection"]) for each in seen} == {(200, None)}
    assert titled(server, "front") == fronts


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_killed_worker_costs_one_request_which_is_never_run_again(secure, interface):
    server = secure(f"sample:{interface}")
    with connect(server) as client:
        client.ask()
        assert client.ask("/kill?note=fatal").status == 502
        assert client.ask().status == 200
    assert server.stop() == 0 and server.log.count("NOTE fatal") == 1


@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_a_stream_that_its_worker_dies_under_is_seen_to_be_broken(secure, version):
    server = secure("sample:wsgi")
    with connect(server) as client:
        client.send(f"GET /stream?count=0&size=1&pause=0.01 HTTP/{version}\r\nHost: a\r\n\r\n".encode())
        response = client.begin()
        os.kill(*titled(server, "worker"), signal.SIGKILL)
        with pytest.raises(Exception, match=r"IncompleteRead|reset|EOF"):
            response.read()


def test_a_front_that_dies_is_replaced_and_costs_only_its_own_connections(secure):
    server = secure("sample:wsgi", "--front-workers", 2)
    workers, (victim, survivor) = titled(server, "worker"), titled(server, "front")
    with ExitStack() as stack:
        os.kill(victim, signal.SIGSTOP)
        kept = stack.enter_context(connect(server))
        os.kill(victim, signal.SIGKILL)
        until(lambda: len({*titled(server, "front")} - {victim}) == 2)
        assert kept.ask().status == 200
        os.kill(survivor, signal.SIGKILL)
        until(lambda: is_gone(survivor))
        assert stack.enter_context(connect(server)).ask().status == 200
    assert titled(server, "worker") == workers


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_a_stop_answers_what_is_running_waiting_and_half_sent(secure, tmp_path, interface):
    server, gate = secure(f"sample:{interface}"), Gate(tmp_path)
    with ExitStack() as stack:
        running, waiting, halfway, idle = (stack.enter_context(connect(server)) for _ in range(4))
        idle.ask()
        running.send(request_bytes(gate.path))
        server.wait_log("gated")
        waiting.send(request_bytes())
        halfway.send(request_bytes()[:10])
        server.signal(signal.SIGTERM)
        assert socket.socket.recv(idle.sock, 1) == b""
        halfway.send(request_bytes()[10:])
        gate.open()
        replies = [each.read() for each in (running, waiting, halfway)]
        assert {(each.status, each.headers["Connection"]) for each in replies} == {(200, "close")}
    assert server.wait() == 0 and "WARNING" not in server.log and "ERROR" not in server.log


def test_a_client_that_leaves_the_queue_is_skipped(secure, tmp_path):
    server, gate = secure("sample:wsgi", "--admin", "127.0.0.1:0"), Gate(tmp_path)
    with connect(server) as running:
        running.send(request_bytes(gate.path))
        server.wait_log("gated")
        with connect(server) as impatient:
            impatient.send(request_bytes("/?note=wasted"))
            until(lambda: metrics(server)["queued_requests"])
        until(lambda: metrics(server)['refusals_total{cause="client_left"}'])
        gate.open()
        assert running.read().status == 200
    assert server.stop() == 0 and "wasted" not in server.log


def test_a_refusal_and_a_hang_are_503_on_a_connection_that_lives_on(secure):
    server = secure("sample:wsgi", "--timeout", "1s", "--queue-timeout", "200ms")
    with connect(server) as hanging, connect(server) as waiting:
        hanging.send(request_bytes("/sleep?for=60&note=hang"))
        server.wait_log("NOTE hang")
        assert (waiting.ask().status, hanging.read().status) == (503, 503)
        until(lambda: hanging.ask().status == 200)


def test_a_client_that_only_stops_sending_is_still_answered(secure):
    with connect(secure("sample:wsgi")) as client:
        client.send(request_bytes("/sleep?for=0.7", "POST", body=b"x"))
        socket.socket.shutdown(client.sock, socket.SHUT_WR)
        assert client.read().status == 200


def test_the_front_holds_little_for_a_reader_or_an_app_that_stalls(secure, tmp_path):
    server, gate = secure("sample:asgi"), Gate(tmp_path)
    front = psutil.Process(*titled(server, "front"))
    before = front.memory_info().rss
    with connect(server) as deaf, connect(server) as other, connect(server) as uploader:
        deaf.send(request_bytes("/stream?count=0&size=65536")).file.peek(1)
        other.send(request_bytes(gate.path))
        server.wait_log("gated")
        uploader.send(request_bytes("/digest", "POST", {"Content-Length": 1 << 29}))
        assert send_until_stalled(uploader.sock, bytes(16384)) < 32 << 20
        assert front.memory_info().rss - before < 8 << 20
        gate.open()
    server.wait_log("stream closed")


def test_each_request_is_logged_and_counted_once_whoever_answers_it(secure):
    server = secure("sample:wsgi", "--access-log", "--admin", "127.0.0.1:0")
    with connect(server) as client:
        assert [client.ask(path).status for path in ("/a", "/kill", "/b")] == [200, 502, 200]
        counts = metrics(server)
        assert client.send(b"nonsense\r\n\r\n").read().status == 400
    totals = {
        name[-5:-2]: n for name, n in metrics(server).items() if name.startswith("requests_total") and n
    }
    assert totals == {"200": 2, "502": 1, "400": 1} and counts["connections"] == 1
    server.stop()
    for line in ('"GET /a HTTP/1.1" 200', '"GET /kill HTTP/1.1" 502', '"GET /b HTTP/1.1" 200', '"-" 400'):
        assert server.log.count(f"127.0.0.1 {line}") == 1


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_an_upload_is_logged_once_with_the_status_that_ended_it(secure, interface):
    server = secure(f"sample:{interface}", "--access-log", "--max-body", "1K")
    endings = {200: b"0\r\n\r\n", 413: b"800\r\n" + bytes(0x800), 400: b"nonsense\r\n", 499: b""}
    for status, ending in endings.items():
        with connect(server) as client:
            headers = {"Transfer-Encoding": "chunked", "Expect": "100-continue"}
            client.send(request_bytes(f"/digest?{status}", "POST", headers))
            assert b" 100 " in client.file.readline() + client.file.readline()
            client.send(b"1\r\nx\r\n" + ending)
            assert not ending or client.read().status == status
        server.wait_log(rf'digest\?{status} HTTP/1.1" {status}')
    server.stop()
    assert server.log.count('"POST /digest') == len(endings)


def test_a_front_outlives_its_template_which_is_replaced(secure):
    server = secure("sample:wsgi")
    with connect(server) as client:
        os.kill(template := psutil.Process(*titled(server, "front")).ppid(), signal.SIGKILL)
        until(lambda: len({*titled(server, "template")} - {template}) == 2)
        assert client.ask().status == 200
    assert server.stop() == 0


def test_a_very_low_limit_on_descriptors_still_serves(secure):
    with connect(
        secure("sample:wsgi", workers=2, command=[need("prlimit"), "--nofile=128", *PREFORK])
    ) as client:
        assert client.ask().status == 200


def test_with_more_clients_than_descriptors_every_one_is_answered(secure):
    server = secure("sample:asgi", command=[need("prlimit"), "--nofile=256", *PREFORK])

    def visit(_):
        client = connect(server)
        return client, client.ask("/sleep?for=0.002").status

    with ThreadPoolExecutor(150) as threads, ExitStack() as stack:
        statuses = []
        for client, status in threads.map(visit, range(300)):
            statuses.append(status)
            stack.enter_context(client)
    assert set(statuses) == {200}


def test_a_reload_brings_the_front_its_new_settings(secure, write):
    write("prefork.toml", 'max_body = "1M"')
    server = secure("sample:wsgi")
    write("prefork.toml", 'max_body = "2M"\nfront_workers = 2')
    assert server.reload()
    until(lambda: len(titled(server, "front")) == 2)
    with connect(server) as client:
        assert client.ask("/digest", "POST", body=bytes(3 << 19)).status == 200


@pytest.mark.parametrize("preload", ["--preload", "--no-preload"])
def test_the_key_and_the_app_never_meet(secure, write, tmp_path, preload):
    write("marked.py", "import os\nfrom sample import wsgi\nos.write(1, f'LOADED {os.getpid()}\\n'.encode())")
    server = secure("marked:wsgi", preload)
    assert server.reload()
    fronts = titled(server, "front")
    assert (
        f"LOADED {fronts[0]}" not in server.log
        and f"LOADED {psutil.Process(fronts[0]).ppid()}" not in server.log
    )
    line = (tmp_path / "key.pem").read_bytes().splitlines()[1]
    worker = psutil.Process(max(titled(server, "worker")))
    for pid in (worker.pid, worker.ppid(), server.pid):
        assert not any(line in region for region in _memory_of(pid))
    assert not [
        each for each in Path(f"/proc/{worker.pid}/fd").iterdir() if "credentials" in str(each.resolve())
    ]


def _memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for span, mode, *_ in map(str.split, Path(f"/proc/{pid}/maps").read_text().splitlines()):
            if mode == "rw-p":
                start, end = (int(each, 16) for each in span.split("-"))
                yield os.pread(memory.fileno(), end - start, start)


def test_the_proxy_has_the_same_front(serve, launch, tmp_path):
    issue(tmp_path)
    backend = serve("whoami:wsgi")
    route = f"/={backend.host}:{backend.port}"
    proxy = launch(
        "proxy", "--bind", "127.0.0.1:0", "--workers", 1, "--route", route, *FILES
    ).wait_listening()
    with connect(proxy) as client:
        assert '"wsgi.url_scheme": "https"' in client.ask().text
        assert proxy.reload()
        reply = client.ask()
        assert (reply.status, reply.headers["Connection"]) == (200, None) and "PREFORK" not in reply.text


def test_a_stop_closes_a_websocket_with_the_same_code_as_with_no_front(secure, write):
    write(
        "chat.py",
        """
        async def app(scope, receive, send):
            await receive()
            await send({"type": "websocket.accept"})
            print("the app heard", (await receive())["code"], flush=True)
        """,
    )
    server = secure("chat:app", "--lifespan", "off")

    async def visit():  # The threaded client reads and writes one TLS socket at once, and now and then hangs.
        sock = socket.create_connection((server.host, server.port), GUARD)
        async with connect_websocket(f"wss://{server.host}/", ssl=TRUSTING, sock=sock) as websocket:
            server.signal(signal.SIGTERM)
            await websocket.wait_closed()
            return websocket.protocol.close_code

    assert asyncio.run(asyncio.wait_for(visit(), GUARD)) == 1012
    server.wait_log("the app heard 1012")
