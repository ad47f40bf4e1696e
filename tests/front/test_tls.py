"""TLS."""

import os
import ssl
from contextlib import ExitStack, suppress

import pytest
import trustme

from tests.front.support import AUTHORITY, TRUSTING, connect, issue, name_served, titled
from tests.http.support import INTERFACES, websocket
from tests.support import GUARD, request_bytes


@pytest.mark.parametrize("interface, threads", [*((each, 1) for each in INTERFACES), ("wsgi", 3)])
def test_bodies_of_any_size_pass_both_ways(secure, interface, threads):
    server = secure(f"sample:{interface}", "--threads", threads)
    assert server.url.startswith("https://")
    with connect(server) as client:
        for body in map(os.urandom, (0, 16_385, 30 << 20)):
            client.send(request_bytes("/echo", "POST", body=body))
            client.file.peek(1)  # The answer has begun, and is left unread until it has spilled.
            with connect(server) as other:
                assert other.ask().status == 200
            assert client.read().body == body
        client.send(request_bytes("/?id=a") * 50 + request_bytes(headers={"Connection": "close"}))
        assert client.rest().count(b"HTTP/1.1 200") == 51  # It ends with close_notify, or this would raise.


def test_files_and_websockets(secure, tmp_path):
    (tmp_path / "large").write_bytes(content := os.urandom(9_000_000))
    server = secure("sockets:app", "--static", "/files=.")
    with connect(server) as client:
        assert client.ask("/files/large").body == content
    with websocket(server, "/scope", ssl=TRUSTING, compression=None) as socket:
        assert '"scheme": "wss"' in socket.recv(GUARD)
        socket.send(content)
        assert socket.recv(GUARD) == content


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_a_refusal_survives_the_upload(secure, interface):
    with connect(secure(f"sample:{interface}", "--max-body", "1K")) as client:
        assert client.ask("/", "POST", body=bytes(10 << 20)).status == 413


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_slow_and_mistaken_handshakes_hold_no_worker_and_expire(secure, interface):
    server = secure(f"sample:{interface}", "--client-timeout", "500ms")
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(server.connect()).send(data)
            for data in (b"", b"\x16\x03\x01\x02\x00\x01") * 20
        ]
        stack.enter_context(server.connect()).send(request_bytes())
        with connect(server) as client:
            assert client.ask().status == 200
        assert {client.rest() for client in stalled} == {b""}
    assert server.stop() == 0 and "ERROR" not in server.log


def test_a_connection_that_breaks_as_its_handshake_ends_costs_no_other(secure):
    """The end of the handshake, a full record and a corrupt one are all met in one read."""
    server, incoming, outgoing = secure("sample:wsgi"), ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = TRUSTING.wrap_bio(incoming, outgoing, server_hostname=server.host)
    with connect(server) as bystander, server.connect() as broken:
        fronts = titled(server, "front")
        while not tls.version():
            try:
                tls.do_handshake()
            except ssl.SSLWantReadError:
                broken.send(outgoing.read())
                incoming.write(broken.sock.recv(1 << 16))
        tls.write(bytes(16384))
        broken.send(outgoing.read() + b"\x17\x03\x03\x00\x20" + bytes(32))
        with suppress(ConnectionResetError):
            broken.rest()
        assert bystander.ask().status == 200 and titled(server, "front") == fronts


def test_only_modern_ciphers_are_offered(secure):
    server, old = (
        secure("sample:wsgi"),
        ssl.create_default_context(cadata=AUTHORITY.cert_pem.bytes().decode()),
    )
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    old.set_alpn_protocols(["spdy/3", "http/1.1"])
    with connect(server, old) as client:
        assert (client.sock.selected_alpn_protocol(), client.ask().status) == ("http/1.1", 200)
    old.set_ciphers("ALL:!AESGCM:!CHACHA20")
    with pytest.raises(ssl.SSLError):
        connect(server, old)


def test_a_session_resumes_on_another_worker(secure):
    server = secure("sample:wsgi", "--max-requests", 1)
    with connect(server) as client:
        first, session = client.ask().text, client.sock.session
    for _ in range(2000):
        with connect(server, session=session) as client:
            assert client.sock.session_reused
            if client.ask().text != first:
                return
    pytest.fail("the worker was never replaced")


def test_a_reload_picks_up_a_renewed_certificate_and_refuses_a_broken_one(secure, tmp_path):
    server = secure("sample:wsgi")
    issue(tmp_path, "renewed.test")
    assert server.reload()
    assert name_served(server) == "renewed.test"
    (tmp_path / "key.pem").write_text("half written")
    assert not server.reload()
    assert name_served(server) == "renewed.test"


@pytest.mark.parametrize(
    "content, words",
    [
        (None, "Cannot read"),
        (b"nonsense", "expected a PEM"),
        (trustme.CA().private_key_pem.bytes(), "not this cert"),
    ],
    ids=["missing", "not PEM", "another's"],
)
def test_a_bad_key_stops_the_start_and_is_named(secure, tmp_path, content, words):
    (tmp_path / "key.pem").write_bytes(content) if content else (tmp_path / "key.pem").unlink()
    server = secure("sample:wsgi", wait=False)
    assert server.wait() == 1
    assert words in server.log and "key.pem" in server.log and "Traceback" not in server.log
