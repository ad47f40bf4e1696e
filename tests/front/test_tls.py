"""TLS."""

import hmac
import os
import re
import ssl
from contextlib import ExitStack, suppress

import pytest
import trustme
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.front.support import AUTHORITY, TRUSTING, connect, issue, name_served, titled, trusting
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


def first_flight(client, context, data):
    """What ends a handshake with the server and then sends `data`. It is left for the caller to send."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = context.wrap_bio(incoming, outgoing, server_hostname="localhost")
    while not tls.version():
        try:
            tls.do_handshake()
        except ssl.SSLWantReadError:
            client.send(outgoing.read())
            incoming.write(client.sock.recv(1 << 16))
    assert tls.cipher()[0] == "TLS_AES_256_GCM_SHA384"
    tls.write(data)
    return outgoing.read()


def test_a_connection_that_breaks_as_its_handshake_ends_costs_no_other(secure):
    """The end of the handshake, a full record and a corrupt one are all met in one read."""
    server = secure("sample:wsgi")
    with connect(server) as bystander, server.connect() as broken:
        fronts = titled(server, "front")
        broken.send(first_flight(broken, TRUSTING, bytes(16384)) + b"\x17\x03\x03\x00\x20" + bytes(32))
        with suppress(ConnectionResetError):
            broken.rest()
        assert bystander.ask().status == 200 and titled(server, "front") == fronts


def second_record(key_log, content):
    """As RFC 8446, 5.2 and 7.1 make it. The last byte of `content` is its type."""
    secret = bytes.fromhex(re.search(r"CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)", key_log)[1])
    key, iv = (
        hmac.digest(secret, size.to_bytes(2) + bytes([len(label)]) + label + b"\0\1", "sha384")[:size]
        for label, size in ((b"tls13 key", 32), (b"tls13 iv", 12))
    )
    header = b"\x17\x03\x03" + (len(content) + 16).to_bytes(2)
    return header + AESGCM(key).encrypt((int.from_bytes(iv) ^ 1).to_bytes(12), content, header)


def test_half_a_key_update_ends_the_connection(secure, tmp_path):
    """OpenSSL will write nothing until the rest has come, and the front must not spin until it does."""
    server, context = secure("sample:wsgi", "--client-timeout", "1h"), trusting()
    context.keylog_filename = keys = tmp_path / "keys"
    with server.connect() as client:
        request = first_flight(client, context, request_bytes(headers={"Connection": "close"}))
        client.send(request + second_record(keys.read_text(), b"\x18\0\0\1\x16"))
        with suppress(ConnectionResetError):
            client.rest()
    assert name_served(server) == "localhost" and "ERROR" not in server.log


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
