"""Backends that refuse, break, stall and come back, and which requests may then be sent again."""

import http.client
import os
import signal
import time
from collections import Counter

import psutil
import pytest

from tests.proxy.support import Load, answerers, route, saying, stay_silent, tell_address, wait_answerers
from tests.support import request_bytes, until

ROUND_ROBIN = ("--balance", "round-robin")


def bodies(*backends):
    return [seen.body for each in backends for seen in each.requests]


def test_a_refused_post_goes_whole_and_once_to_another(proxy, backend):
    refusing, working = backend(listening=False), backend()
    server = proxy(*route(refusing, working), *ROUND_ROBIN)
    sent = [os.urandom(2 << 20), os.urandom(2 << 20)]
    assert [server.ask("/", "POST", body=body).status for body in sent] == [200, 200]
    assert bodies(working) == sent
    server.wait_log(f"{refusing.address} is set aside: Connection refused")
    refusing.listen()
    server.wait_log(f"{refusing.address} is back")
    assert answerers(server) == {refusing.address, working.address}


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("reused", [False, True])
def test_a_post_that_was_read_is_never_sent_again(proxy, backend, reused, reset):
    def script(peer):
        while peer.request().method == "GET":
            peer.answer(b"")
        if reset:
            peer.reset()

    pair = backend(script), backend(script)
    server = proxy(*route(*pair))
    if reused:
        answerers(server)
    assert server.ask("/", "POST", body=b"once").status == 502
    assert bodies(*pair).count(b"once") == 1


def test_an_idempotent_request_goes_to_another_with_its_body(proxy, backend):
    dying, working = backend(saying()), backend()
    server = proxy(*route(dying, working), *ROUND_ROBIN)
    body = os.urandom(200_000)
    assert [server.ask("/", "PUT", body=body).status for _ in range(2)] == [200, 200]
    assert (bodies(dying), bodies(working)) == ([body], [body, body])
    assert sorted(server.ask("/", "PUT", body=body * 10).status for _ in range(2)) == [200, 502]


def test_a_request_that_kills_backends_reaches_only_three(proxy, backend):
    five = [backend(saying()) for _ in range(5)]
    assert proxy(*route(*five)).ask().status == 502
    assert sorted(len(each.requests) for each in five) == [0, 0, 1, 1, 1]


def test_an_answer_that_has_begun_is_not_begun_again(proxy, backend):
    pair = [backend(saying(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")) for _ in range(2)]
    with pytest.raises(http.client.IncompleteRead):
        proxy(*route(*pair)).ask()
    assert len(bodies(*pair)) == 1


def test_each_kind_of_failure_has_its_status(proxy, backend, tmp_path):
    def stall(peer):
        peer.request()
        peer.send(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
        peer.wait_closed()

    backends = {
        "/refusing": (backend(listening=False), 503),
        "/closing": (backend(saying()), 502),
        "/garbled": (backend(saying(b"SSH-2.0\r\n")), 502),
        "/huge": (backend(saying(b"HTTP/1.1 200 OK\r\nA: " + b"a" * 70000 + b"\r\n\r\n")), 502),
        "/chatty": (backend(saying(b"HTTP/1.1 199 More\r\n\r\n" * 20000)), 502),
        "/silent": (backend(stay_silent), 504),
    }
    routes = [word for path, (each, _) in backends.items() for word in route(each, prefix=path)]
    routes += [
        "--route",
        "/empty=nobody",
        "--route",
        "/gone=unix:gone",
        *route(backend(stall), prefix="/stall"),
    ]
    server = proxy(*routes, "--registry", tmp_path / "registry", "--backend-timeout", "200ms")
    expected = {path: status for path, (_, status) in backends.items()} | {
        "/empty": 503,
        "/gone": 503,
        "/": 404,
    }
    with server.connect() as client:
        assert {path: client.ask(path).status for path in expected} == expected
        with pytest.raises(http.client.IncompleteRead):
            client.ask("/stall")


def test_a_slow_upload_is_not_the_backends_fault(proxy, backend):
    with proxy(*route(backend()), "--backend-timeout", "200ms").connect() as client:
        client.send(request_bytes("/", "POST", {"Content-Length": 1}))
        time.sleep(0.6)
        assert client.send(b"x").read().status == 200


def test_a_backend_that_keeps_failing_is_set_aside_until_it_answers_a_probe(proxy, backend):
    broken, working = backend(saying()), backend()
    server = proxy(*route(broken, working), *ROUND_ROBIN)
    assert answerers(server) == {working.address}
    until(lambda: broken.probes)
    assert answerers(server) == {working.address}
    assert len(broken.requests) == 3
    broken.script, broken.answers_probes = tell_address, True
    wait_answerers(server, [broken.address, working.address])


def test_a_busy_backend_is_passed_over(proxy, backend):
    def script(peer):
        while peer.request().target != "/hold":
            peer.answer(peer.backend.address.encode())
        peer.wait_closed()

    pair = backend(script), backend(script)
    server = proxy(*route(*pair))
    with server.connect() as holder:
        holder.send(request_bytes("/hold"))
        until(lambda: bodies(*pair))
        idle = next(each for each in pair if not each.requests)
        assert answerers(server) == {idle.address}


def test_a_backend_that_closes_idle_connections_costs_no_request(proxy, backend):
    def script(peer):
        peer.sock.settimeout(0.1)
        tell_address(peer)

    origin = backend(script)
    with proxy(*route(origin)).connect() as client:
        client.ask()
        until(lambda: origin.ended)
        for step in range(16):
            assert client.ask("/", "POST" if step % 2 else "GET", body=b"%d" % step).status == 200
            time.sleep(0.098 + step / 4000)
    assert Counter(bodies(origin)[1:]) == Counter(b"%d" % step for step in range(16))


def test_only_an_idempotent_request_risks_a_connection_that_has_long_been_idle(proxy, backend):
    patient, risked = backend(), backend()
    server = proxy(*route(patient, prefix="/post"), *route(risked, prefix="/get"))
    for pause in (0, 1.1):
        time.sleep(pause)
        assert server.ask("/post", "POST", body=b"x").status == server.ask("/get").status == 200
    assert (patient.accepted, risked.accepted) == (2, 1)


def test_a_post_that_crosses_the_close_of_an_idle_connection_is_sent_again(proxy, backend):
    def script(peer):
        peer.request()
        peer.answer(b"")
        until(lambda: closing)

    closing, origin = [], backend(script)
    server = proxy(*route(origin))
    worker = psutil.Process(server.workers()[0])
    with server.connect() as client:
        client.ask()
        # The worker wakes to both events, with the request first.
        worker.suspend()
        until(lambda: worker.status() == psutil.STATUS_STOPPED)
        client.send(request_bytes("/", "POST", body=b"once"))
        closing.append(True)
        until(lambda: origin.ended)
        worker.resume()
        assert client.read().status == 200
    assert bodies(origin) == [b"", b"once"]


def test_a_reload_of_the_proxy_takes_new_routes_and_fails_no_request(proxy, backend, write):
    old, new = backend(), backend()
    write("prefork.toml", f'route = ["/={old.address}"]')
    server = proxy(workers=2)
    with Load(server, "POST") as load:
        write("prefork.toml", 'route = ["/=no such"]')
        assert not server.reload()
        write("prefork.toml", f'route = ["/={new.address}"]')
        assert server.reload()
        load.flow()
    assert load.failed == []
    assert answerers(server) == {new.address}
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
