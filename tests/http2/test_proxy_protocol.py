"""--proxy-protocol: the parser, and whom it is believed from."""

import json
import socket
import ssl

import pytest

from prefork.net.proxy_protocol import BadHeader, parse
from tests.http2 import support as h2
from tests.support import GUARD, Client, request_bytes

START = b"\r\n\r\n\0\r\nQUIT\n"
TEXT = b"PROXY TCP4 192.0.2.1 192.0.2.2 1234 443\r\n"
ENDS = [("192.0.2.1", 1234), ("192.0.2.2", 443)]
PORTS = (1234).to_bytes(2) + (443).to_bytes(2)


def binary(rest, family=0x11, command=0x21):
    return START + bytes([command, family]) + len(rest).to_bytes(2) + rest


BINARY = binary(bytes([192, 0, 2, 1, 192, 0, 2, 2]) + PORTS + b"\xea\x00\x03aws")


@pytest.mark.parametrize(
    ("header", "ends"),
    [
        (TEXT, ENDS),
        (BINARY, ENDS),
        (b"PROXY TCP6 ::ffff:192.0.2.1 2001:DB8:0::1 1234 0\r\n", [ENDS[0], ("2001:db8::1", 0)]),
        (binary((1).to_bytes(16) + (2).to_bytes(16) + PORTS, 0x21), [("::1", 1234), ("::2", 443)]),
        (b"PROXY UNKNOWN\r\n", [None, None]),
        (b"PROXY UNKNOWN ::1 ::1 1 1\r\n", [None, None]),
        (binary(bytes(12), command=0x20), [None, None]),
        (binary(bytes(216), family=0x31), [None, None]),
    ],
)
def test_a_header_is_read_to_its_end_and_no_further(header, ends):
    assert [parse(header[:size]) for size in range(len(header))] == [None] * len(header)
    assert parse(header) == parse(header + TEXT) == (len(header), *ends)


@pytest.mark.parametrize(
    "data",
    [
        b"G",
        b"\x16\x03",
        b"PROXY " + b"x" * 101,
        *(
            TEXT.replace(b"192.0.2.1", host)
            for host in (b"::1", b"192.0.2", b"example.com", b"1.1.1.1\0", b"")
        ),
        *(TEXT.replace(b"443", port) for port in (b"65536", b"0443", b"+1", b"443 ", b"443\n")),
        TEXT.replace(b"TCP4", b"UDP4"),
        binary(bytes(11)),
        binary(bytes(12), family=0x12),
        binary(bytes(12), command=0x11),
        binary(bytes(12), command=0x22),
        binary(bytes(5000))[:16],
    ],
)
def test_anything_else_is_refused(data):
    with pytest.raises(BadHeader):
        parse(data)


def opened(server, header):
    sock = socket.create_connection((server.host, server.port), GUARD)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.sendall(header)
    return sock


def client_of(reply):
    return json.loads(reply.text)["client"]


@pytest.fixture(scope="module")
def server(serve_for_module):
    return serve_for_module("mirror:wsgi", "--proxy-protocol", "--h2c")


@pytest.mark.parametrize("header", [TEXT, BINARY], ids=["1", "2"])
def test_the_address_holds_for_the_connection_and_no_header_outbids_it(server, header):
    with Client(opened(server, header + request_bytes())) as client:
        assert client_of(client.read()) == "192.0.2.1"
        assert client_of(client.ask(headers={"X-Forwarded-For": "10.0.0.1"})) == "192.0.2.1"
        assert client.send(TEXT.replace(b"192", b"193") + request_bytes()).read().status == 400
    with h2.Client(opened(server, header)) as client:
        assert client_of(client.ask()) == "192.0.2.1"


def test_it_may_come_byte_by_byte(server):
    with Client(opened(server, b"")) as client:
        for byte in BINARY:
            client.send(bytes([byte]))
            with Client(opened(server, TEXT)) as another:  # By its answer, that byte has been read.
                another.ask()
        assert client_of(client.ask()) == "192.0.2.1"


def test_a_balancers_own_check_keeps_the_sockets_address(server):
    with Client(opened(server, binary(b"", 0, 0x20))) as client:
        assert client_of(client.ask()) == "127.0.0.1"


@pytest.mark.parametrize("start", [b"PROXY nonsense\r\n" + request_bytes(), TEXT[:20]], ids=["wrong", "slow"])
def test_a_bad_header_reaches_no_app(serve, start):
    server = serve("mirror:wsgi", "--proxy-protocol", "--client-timeout", "0.5")
    with Client(opened(server, start)) as client:
        try:
            assert b" 200 " not in client.rest()
        except ConnectionResetError:
            pass


def test_it_comes_before_tls(serve, secure):
    server = secure(serve, "mirror:asgi", "--proxy-protocol")
    context = ssl.create_default_context(cafile=server.authority)
    for protocol, speaker in (("http/1.1", Client), ("h2", h2.Client)):
        context.set_alpn_protocols([protocol])
        with speaker(context.wrap_socket(opened(server, BINARY), server_hostname=server.host)) as client:
            seen = json.loads(client.ask().text)
        assert (seen["client"], seen["scheme"]) == ("192.0.2.1", "https")


def test_nobody_else_is_believed(serve):
    server = serve("mirror:wsgi", "--proxy-protocol", "--trusted-proxy", "10.0.0.0/8")
    assert client_of(server.ask()) == "127.0.0.1"
    with Client(opened(server, TEXT + request_bytes())) as client:
        assert client.read().status == 400


def test_the_proxy_passes_the_address_on(serve, launch):
    route = f"/=127.0.0.1:{serve('mirror:wsgi').port}"
    flags = ("--proxy-protocol", "--trusted-proxy", "127.0.0.1", "--bind", "127.0.0.1:0", "--route", route)
    with Client(opened(launch("proxy", *flags).wait_listening(), TEXT)) as client:
        assert client_of(client.ask()) == "192.0.2.1"
