"""What crosses the proxy, and in what form."""

import hashlib
import http.client
import os
import queue
import signal
import socket
import ssl
import threading

import pytest
import trustme
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve as serve_websockets

from tests.proxy.support import answerers, route, saying, stay_silent
from tests.support import GUARD, Client, request_bytes, until

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def test_requests_follow_routes_over_pooled_connections(proxy, backend):
    api, web = backend(), backend()
    server = proxy(*route(api, prefix="/api"), "--route", f"/web=localhost:{web.port}")
    assert answerers(server, path="/api/a%20b?c=/../d") == {api.address}
    assert answerers(server, path="/web") == {web.address}
    assert (api.accepted, api.requests[0].target) == (1, "/api/a%20b?c=/../d")
    assert [server.ask(path).status for path in ("/apiary", "/api/../web", "/api%2f")] == [404, 400, 400]
    assert len(api.requests) == len(web.requests) == 12


def test_a_client_cannot_choose_the_backend(proxy, backend):
    named, other = backend(), backend()
    server = proxy(*route(named))
    assert server.ask(f"http://{other.address}/x").text == named.address
    assert server.ask("/", headers={"Host": other.address}).text == named.address
    assert server.ask(other.address, "CONNECT").status == 501
    assert (other.accepted, named.requests[0].target) == (0, "/x")


def test_hop_by_hop_headers_and_claims_of_origin_stay_behind(proxy, backend):
    def script(peer):
        peer.request()
        peer.answer(
            b"", b"Connection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n"
        )

    server = proxy(*route(origin := backend(script)))
    claims = [
        "X-Forwarded-For",
        "X_Forwarded_For",
        "X-Forwarded-Host",
        "X-Forwarded-Port",
        "X-Real-IP",
        "Forwarded",
    ]
    hops = {
        "Connection": "x-hop, content-length, host, upgrade",
        "X-Hop": 1,
        "TE": "trailers",
        "Upgrade": "h2c",
    }
    headers = dict.fromkeys(claims, "192.0.2.1") | hops | {"X-Forwarded-Proto": "https", "X-Kept": "Yes"}
    reply = server.ask("/", "POST", headers, b"body")
    assert sorted(origin.requests[0].headers.items()) == [
        ("Content-Length", "4"),
        ("Host", "test"),
        ("Via", "1.1 prefork"),
        ("X-Forwarded-For", "127.0.0.1"),
        ("X-Forwarded-Host", "test"),
        ("X-Forwarded-Proto", "http"),
        ("X-Kept", "Yes"),
    ]
    assert reply.headers.keys() == ["Set-Cookie", "Set-Cookie", "Content-Length", "date"]


def test_a_trusted_proxy_in_front_is_believed(proxy, backend):
    server = proxy(*route(origin := backend()), "--trusted-proxy", "127.0.0.1")
    server.ask(headers={"X-Forwarded-For": "192.0.2.9, 192.0.2.1", "X-Forwarded-Proto": "https"})
    seen = origin.requests[0].headers
    assert (seen["X-Forwarded-For"], seen["X-Forwarded-Proto"]) == ("192.0.2.1", "https")


def test_tls_static_files_and_the_access_log_come_with_the_engine(proxy, backend, write, tmp_path):
    authority = trustme.CA()
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "site.pem")
    write("public/a.txt", "a file")
    origin = backend()
    server = proxy(*route(origin), "--certfile", "site.pem", "--static", "/files=public", "--access-log")
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    sock = socket.create_connection((server.host, server.port))
    with Client(context.wrap_socket(sock, server_hostname="localhost")) as client:
        assert [client.ask(path).text for path in ("/files/a.txt", "/x")] == ["a file", origin.address]
    assert origin.requests[0].headers["X-Forwarded-Proto"] == "https"
    server.wait_log('"GET /x HTTP/1.1" 200')


def test_every_framing_of_an_answer_arrives_whole_however_it_is_split(proxy, backend):
    server = proxy(*route(origin := backend()))
    closing = b"Connection: close\r\nContent-Length: 5\r\n\r\n"
    cases = [
        ("GET", b"HTTP/1.1 200 OK\r\n" + closing + b"hello", 200, b"hello"),
        ("GET", b"HTTP/1.0 200\r\n\r\nhello", 200, b"hello"),
        ("GET", CHUNKED + b"2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nA: b\r\n\r\n", 200, b"hello"),
        (
            "GET",
            b"HTTP/1.1 103 Hints\r\nLink: a\r\n\r\nHTTP/1.1 404 No\r\n" + closing + b"hello",
            404,
            b"hello",
        ),
        ("HEAD", b"HTTP/1.1 200 OK\r\n" + closing + b"stray", 200, b""),
        ("GET", b"HTTP/1.1 304 Same\r\n" + closing, 304, b""),
        ("GET", b"HTTP/1.1 200 OK\r\n" + closing + b"helloHTTP/1.1 500 Forged\r\n\r\n", 200, b"hello"),
    ]
    with server.connect() as client:
        for method, answer, status, body in cases:
            for cut in range(len(answer)):
                origin.script = saying(answer[:cut], answer[cut:])
                reply = client.ask("/", method)
                assert (reply.status, reply.body) == (status, body), (answer, cut)
    origin.script = saying(cases[2][1])
    with server.connect() as client:
        assert client.send(b"GET / HTTP/1.0\r\n\r\n").rest().endswith(b"\r\n\r\nhello")


def test_large_chunked_and_pipelined_bodies_reach_a_real_server(proxy, serve):
    serve("sample:handler", "--bind", "unix:app.sock")
    server = proxy("--route", "/=unix:app.sock")
    body = os.urandom(5 << 20)
    with server.connect() as client:
        assert client.ask("/echo", "POST", body=body).body == body
        client.send(request_bytes("/digest", "POST", {"Transfer-Encoding": "chunked"}))
        client.send(b"%x\r\n%b\r\n1\r\n!\r\n0\r\n\r\n" % (len(body), body))
        assert client.read().text == hashlib.sha256(body + b"!").hexdigest()
        client.send(b"".join(request_bytes("/echo", "POST", body=b"%d" % n) for n in range(20)))
        assert [int(client.read().body) for _ in range(20)] == list(range(20))
        client.send(request_bytes("/echo", "POST", {"Expect": "100-continue", "Content-Length": 2}))
        assert client.file.readline().startswith(b"HTTP/1.1 100") and client.file.readline()
        assert client.send(b"ok").read().body == b"ok"
        client.send(request_bytes("/sleep?for=0.05")).sock.shutdown(socket.SHUT_WR)
        assert client.read().status == 200


def test_headers_and_each_event_reach_the_client_at_once(proxy, backend):
    events = queue.Queue()

    def script(peer):
        peer.request()
        peer.send(CHUNKED)
        while event := events.get(timeout=GUARD):
            peer.send(b"%x\r\n%b\r\n" % (len(event), event))

    with proxy(*route(backend(script))).connect() as client:
        response = client.send(request_bytes()).begin()
        for event in (b"data: 1\n\n", b"data: 2\n\n"):
            events.put(event)
            assert response.read1() == event
        events.put(None)
        with pytest.raises(http.client.IncompleteRead):
            response.read()


def bytes_until_blocked(sock):
    """The kernel's buffers hold some megabytes. A proxy that kept reading would take all 256."""
    sock.settimeout(0.3)
    sent = 0
    try:
        while sent < 256 << 20:
            sent += sock.send(bytes(1 << 16))
    except TimeoutError:
        sock.settimeout(GUARD)
    return sent


def test_a_client_that_does_not_read_holds_the_backend_back(proxy, backend):
    sent = queue.Queue()

    def script(peer):
        peer.request()
        peer.send(b"HTTP/1.1 200 OK\r\n\r\n")
        sent.put(bytes_until_blocked(peer.sock))

    with proxy(*route(backend(script))).connect() as client:
        client.send(request_bytes())
        assert (size := sent.get(timeout=GUARD)) < 64 << 20
        assert len(client.read().body) == size


def test_a_backend_that_does_not_read_holds_the_client_back(proxy, backend):
    sent = queue.Queue()

    def script(peer):
        peer.head()
        peer.answer(b"%d" % len(peer.file.read(sent.get(timeout=GUARD))))

    with proxy(*route(backend(script))).connect() as client:
        client.send(request_bytes("/", "POST", {"Content-Length": 1 << 29}))
        sent.put(size := bytes_until_blocked(client.sock))
        assert int(client.read().body) == size < 64 << 20


def test_an_answer_that_refuses_an_upload_arrives_intact(proxy, backend):
    def script(peer):
        peer.head()
        peer.send(b"HTTP/1.1 401 No\r\nContent-Length: 2\r\n\r\nno")

    with proxy(*route(backend(script))).connect() as client:
        for _ in range(5):
            assert client.ask("/", "POST", body=bytes(10 << 20)).body == b"no"


def test_an_upload_that_is_cut_short_never_looks_whole(proxy, backend):
    received = queue.Queue()
    origin = backend(lambda peer: peer.head() and received.put(peer.file.read()))
    with proxy(*route(origin)).connect() as client:
        client.send(request_bytes("/", "POST", {"Transfer-Encoding": "chunked"}) + b"2\r\nab\r\n")
        until(lambda: origin.requests)
    assert received.get(timeout=GUARD) == b"2\r\nab\r\n"


def test_a_client_that_leaves_frees_its_backend(proxy, backend):
    def half_answer(peer):
        peer.request()
        peer.send(CHUNKED)
        peer.wait_closed()

    first, second = backend(), backend()
    usual, server = first.script, proxy(*route(first, second))
    for count, script in enumerate((half_answer, stay_silent), 1):
        first.script = second.script = script
        with server.connect() as client:
            client.send(request_bytes())
            until(lambda count=count: len(first.requests + second.requests) == count)
            if script is half_answer:
                client.begin()
        until(lambda count=count: first.ended + second.ended == count, "the backend to see the close")
    first.script = second.script = usual
    assert answerers(server) == {first.address, second.address}, "a count that is left over would repel all"


def test_an_upgrade_among_other_tokens_is_tunnelled(proxy, backend):
    def script(peer):
        peer.head()
        peer.send(b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nX-Accept: 1\r\n\r\nhi ")
        while data := peer.file.read1():
            peer.send(data)

    server = proxy(*route(origin := backend(script)))
    with server.connect() as client:
        client.send(
            request_bytes(headers={"Connection": "keep-alive, Upgrade", "Upgrade": "WebSocket"}) + b"early "
        )
        response = client.begin()
        assert (response.status, response.headers["X-Accept"]) == (101, "1")
        assert client.send(b"late").file.read(13) == b"hi early late"
    until(lambda: origin.ended == 1, "the backend to see the close")
    assert origin.requests[0].headers["Upgrade"] == "websocket"
    assert server.ask(headers={"Connection": "Upgrade", "Upgrade": "h2c"}).status == 502


def test_a_websocket_works_and_is_closed_politely_when_the_proxy_stops(proxy):
    codes = queue.Queue()

    def echo(websocket):
        for message in websocket:
            websocket.send(message)
        codes.put(websocket.protocol.close_rcvd.code)

    with serve_websockets(echo, "127.0.0.1", 0, max_size=None) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        server = proxy("--route", f"/=127.0.0.1:{origin.socket.getsockname()[1]}")
        sock = socket.create_connection(("127.0.0.1", server.port))
        with connect(f"ws://127.0.0.1:{server.port}/", max_size=None, sock=sock) as websocket:
            for message in ("text", os.urandom(3 << 20), b""):
                websocket.send(message)
                assert websocket.recv(GUARD) == message
            server.signal(signal.SIGTERM)
            with pytest.raises(ConnectionClosed) as closed:
                websocket.recv(GUARD)
        assert closed.value.rcvd.code == codes.get(timeout=GUARD) == 1001
        assert server.wait() == 0
