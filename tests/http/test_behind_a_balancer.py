"""Forwarded headers, the root path, and the kinds of address."""

import json
import re
import socket

import pytest

from tests.support import Client

FORWARDED = {"X-Forwarded-For": "203.0.113.9", "X-Forwarded-Proto": "https"}


def origin(client, headers=None):
    seen = json.loads(client.ask(headers=headers).body)
    return seen["client"], seen["scheme"]


@pytest.mark.parametrize("interface", ["handler", "wsgi", "asgi"])
def test_each_request_on_a_proxys_connection_has_its_own_origin(serve, interface):
    server = serve(f"mirror:{interface}", "--trusted-proxy", "127.0.0.1,10.0.0.0/8")
    with server.connect() as client:
        assert origin(client, FORWARDED) == ("203.0.113.9", "https")
        assert origin(client) == ("127.0.0.1", "http")
        for chain, wanted in {
            "198.51.100.1, 203.0.113.9, 10.1.1.1": "203.0.113.9",  # The first is the client's invention.
            "10.0.0.1, 10.0.0.2": "10.0.0.1",
            "203.0.113.9:4711": "203.0.113.9",
            "[2001:db8::1]:443": "2001:db8::1",
            "::ffff:203.0.113.9": "203.0.113.9",
            "203.0.113.9, <script>": "127.0.0.1",
        }.items():
            assert origin(client, {"X-Forwarded-For": chain, "X-Forwarded-Proto": "gopher"}) == (
                wanted,
                "http",
            )


@pytest.mark.parametrize(
    "interface, trusted", [("handler", "none"), ("wsgi", "10.0.0.0/8"), ("asgi", "unix")]
)
def test_anybody_elses_headers_are_not_believed(serve, interface, trusted):
    with serve(f"mirror:{interface}", "--trusted-proxy", trusted).connect() as client:
        assert origin(client, FORWARDED) == ("127.0.0.1", "http")


@pytest.mark.parametrize("interface", ["handler", "wsgi", "asgi"])
def test_several_binds_with_a_unix_socket_and_the_default_trust(serve, tmp_path, interface):
    server = serve(f"mirror:{interface}", "--bind", "unix:web.sock", "--bind", "127.0.0.1:0")
    port = int(re.search(r"127\.0\.0\.1:(\d+)", server.log)[1])
    with server.connect() as local, Client(socket.create_connection(("127.0.0.1", port))) as remote:
        assert (origin(local), origin(remote)) == ((None, "http"), ("127.0.0.1", "http"))
        assert server.reload()
        assert origin(local, FORWARDED) == origin(remote, FORWARDED) == ("203.0.113.9", "https")
    assert server.stop() == 0 and not (tmp_path / "web.sock").exists()


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_ipv6(serve, interface):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with serve(f"mirror:{interface}", "--bind", "[::1]:0").connect() as client:
        assert (origin(client), origin(client, FORWARDED)) == (("::1", "http"), ("203.0.113.9", "https"))


def test_the_root_path_reaches_each_kind_of_app_as_its_standard_says(serve, write):
    write("public/docs/index.html", "docs")
    server = serve("mirror:wsgi", "--root-path", "/shop/", "--static", "/static=public")
    environ = json.loads(server.ask("/caf%C3%A9").body)
    assert (environ["SCRIPT_NAME"], environ["PATH_INFO"].encode("latin-1").decode()) == ("/shop", "/café")
    assert server.ask("/static/docs").headers["Location"] == "/shop/static/docs/"
    scope = json.loads(serve("mirror:asgi", "--root-path", "/shop").ask("/caf%C3%A9").body)
    assert (scope["root_path"], scope["path"], scope["raw_path"]) == (
        "/shop",
        "/shop/café",
        "/shop/caf%C3%A9",
    )
