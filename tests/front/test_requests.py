"""What an app is told behind a front, and the redirect from plain HTTP."""

import json
import socket

import pytest

from tests.front.support import connect
from tests.support import GUARD, Client

FORGED = {
    "Prefork-Client": "1 6.6.6.6 1 evil 1 772 1 -",
    "prefork-client": "x",
    "Connection": "prefork-client",
}


def test_the_app_sees_the_real_client_whatever_it_claims(secure):
    server = secure("whoami:asgi", "--trusted-proxy", "none")
    with connect(server) as client:
        facts = json.loads(
            client.ask(headers={**FORGED, "X-Forwarded-For": "6.6.6.6", "A": "1", "a": "2"}).text
        )
        assert facts["client"] == list(client.sock.getsockname())
    assert (facts["server"], facts["scheme"]) == ([server.host, server.port], "https")
    assert (facts["http_version"], facts["headers"]) == ("1.1", ["host", "x-forwarded-for", "a", "a"])


def test_with_no_front_a_note_is_only_a_header(serve):
    facts = json.loads(serve("whoami:asgi").ask(headers={"prefork-client": FORGED["Prefork-Client"]}).text)
    assert (facts["client"][0], facts["scheme"], facts["extensions"]) == ("127.0.0.1", "http", {})


def test_a_trusted_proxy_is_believed_and_http_1_0_is_kept(secure):
    with connect(secure("whoami:wsgi", "--reload-check", "/")) as client:
        environ = json.loads(client.send(b"GET / HTTP/1.0\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n").read().text)
    assert (environ["REMOTE_ADDR"], environ["SERVER_PROTOCOL"]) == ("192.0.2.1", "HTTP/1.0")


def test_a_unix_socket_has_a_path_and_no_client(serve):
    facts = json.loads(serve("whoami:asgi", "--sticky", "client", "--bind", "unix:ä%20.sock").ask().text)
    assert (facts["client"], facts["server"], facts["scheme"]) == (None, ["ä%20.sock", None], "http")


@pytest.fixture
def plain(secure, write):
    write("acme/token-1_A", "proof")
    server = secure(
        "sample:wsgi", "--http-bind", "127.0.0.1:0", "--static", "/.well-known/acme-challenge=acme"
    )
    port = int(server.wait_log(r"Listening on .*, http://127.0.0.1:(\d+)")[1])
    with Client(socket.create_connection((server.host, port), GUARD)) as client:
        yield client, server.port


def test_plain_http_is_redirected_but_for_acme(plain):
    client, port = plain
    reply = client.ask("//a/b?c=%20", headers={"Host": "example.test:80", "X-Forwarded-Proto": "https"})
    assert (reply.status, reply.headers["Location"]) == (301, f"https://example.test:{port}//a/b?c=%20")
    reply = client.ask("/", "POST", {"Host": "[::1]"}, b"secret")
    assert (reply.status, reply.headers["Location"]) == (308, f"https://[::1]:{port}/")
    assert client.ask("/.well-known/acme-challenge/token-1_A").text == "proof"
    for trick in ("../../admin", "..", "%2e%2e/x", "a/b"):
        assert client.ask(f"/.well-known/acme-challenge/{trick}").status == 301


def test_an_answer_whose_head_is_too_large_is_502_and_the_log_says_why(secure, write):
    write(
        "wordy.py",
        """
        def app(environ, start_response):
            start_response("200 OK", [("Set-Cookie", "a=" + "b" * 4000)] * 20)
            return [b""]
        """,
    )
    server = secure("wordy:app")
    with connect(server) as client:
        assert client.ask("/login").status == 502
    server.wait_log("A request to /login failed: The head of its answer is over the limit of 64K")
