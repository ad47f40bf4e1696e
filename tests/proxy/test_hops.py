"""What the RFCs ask of an intermediary, and the short cut through an answer's head."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from prefork.http.errors import BadResponse
from prefork.http.h1.fields import FieldParser
from prefork.proxy.reply import read_in_full, read_reply
from tests.proxy.support import route, saying


def test_via_is_added_after_the_others_and_a_loop_is_cut(proxy, backend):
    server = proxy(*route(origin := backend()))
    server.ask(headers={"Via": "2 edge", "X-100%s": "%b"})
    with server.connect() as client:
        client.send(b"GET / HTTP/1.0\r\n\r\n").read()
    assert [each.headers.get_all("Via") for each in origin.requests] == [
        ["2 edge", "1.1 prefork"],
        ["1.0 prefork"],
    ]
    assert origin.requests[0].headers["X-100%s"] == "%b"
    assert server.ask(headers={"Via": ", ".join(["1.1 prefork"] * 10)}).status == 508


def test_max_forwards_counts_down_for_options_and_trace_alone(proxy, backend):
    server = proxy(*route(origin := backend()))
    assert server.ask("*", "OPTIONS", {"Max-Forwards": "0"}).status == 200
    echo = server.ask("/x", "TRACE", {"Max-Forwards": "00", "Cookie": "secret"})
    assert echo.text == "TRACE /x HTTP/1.1\r\nhost: test\r\nmax-forwards: 00\r\n\r\n"
    assert origin.requests == []
    for method, given_value in [("OPTIONS", "1"), ("TRACE", "9" * 5000), ("GET", "0"), ("TRACE", "x")]:
        server.ask("/", method, {"Max-Forwards": given_value})
    passed = [each.headers.get_all("Max-Forwards") for each in origin.requests]
    assert passed == [["0"], ["1000000000"], ["0"], ["x"]]


def test_space_before_an_answers_colons_is_removed(proxy, backend):
    answer = b"HTTP/1.1 200 OK\r\nX-A : b : c\r\nKeep-Alive\t: 1\r\nContent-Length : 2\r\n\r\nhi"
    reply = proxy(*route(backend(saying(answer)))).ask()
    assert (reply.text, reply.headers["X-A"], reply.headers["Keep-Alive"]) == ("hi", "b : c", None)


NAMES = b"""Content-Length content-length CONTENT-LENGTH Date DATE Connection connection Keep-Alive TE Trailer
    Transfer-Encoding Upgrade HTTP2-Settings Proxy-Authenticate X-A ETag Content-Type Dates Tea a.b""".split()
VALUES = [
    b"5",
    b"5",
    b"7",
    b"keep-alive",
    b"keep-alive",
    b"close",
    b"x-a",
    b"chunked",
    b"",
    b"\xe9",
    b"a\nb",
    b"\0",
]
LINES = st.tuples(
    st.sampled_from(NAMES), st.sampled_from([b": "] * 5 + [b":", b" : "]), st.sampled_from(VALUES)
)


@settings(max_examples=1000)
@given(
    st.sampled_from([b"200 OK", b"200 OK", b"204 ", b"304 X", b"103 X", b"503"]), st.lists(LINES, max_size=4)
)
@example(b"200 OK", [(b"Content-Length: 5\r\nContent-Length: 7",)])
@example(b"200 OK", [(b"Content-Length: 5\r\nConnection: keep-alive\r\nContent-Length: 7",)])
@example(b"200 OK", [(b"Connection: keep-alive\r\nContent-Length: 5\r\nContent-Length: 7",)])
@example(b"200 OK", [(b"Content-Length: 5\r\nKeep-Alive: 1\r\nConnection: keep-alive\r\nDate: x",)])
@example(b"200 OK", [(b"Transfer-Encoding: chunked\r\nConnection: keep-alive\r\nA: b",)])
@example(b"200 OK", [(b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",)])
@example(b"200 OK", [(b"Transfer-Encoding: chunked\r\nContent-Length: 5",)])
@example(b"200 OK", [(b"Content-Length: 5\r\nTransfer-Encoding: chunked",)])
def test_the_short_cut_reads_a_head_as_the_full_way_does(status, lines):
    raw = b"\r\n".join([b"HTTP/1.1 " + status, *map(b"".join, lines), b"", b""])

    def outcome(read):
        try:
            reply = read(raw + b"body\r\n\r\n", FieldParser())
        except BadResponse:
            return None
        facts = [
            "status",
            "status_text",
            "length",
            "expected",
            "dated",
            "closes",
            "chunked",
            "keep_alive",
            "size",
        ]
        return reply.headers(), [getattr(reply, each) for each in facts]

    assert outcome(read_reply) == outcome(read_in_full)
