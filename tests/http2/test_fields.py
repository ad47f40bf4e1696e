"""What becomes of a request's fields."""

import pytest

from prefork.http.errors import BadMessage
from prefork.http.h2.fields import read_head
from tests.http2.support import fields

METHOD, SCHEME, AUTHORITY, PATH = fields()


def read(pairs, ended=True):
    names, values = zip(*((name.encode(), value.encode("latin-1")) for name, value in pairs), strict=True)
    return read_head(names, values, ended)


def having(*more):
    return fields("/", "GET", *more)


MALFORMED = [
    *(having((name, "1")) for name in ("X-Upper", "a b", "a:b", "a\r\nb", "", ":status", ":other", "é")),
    *(having(("a", value)) for value in ("b\r\nc: d", "b\nc", "b\rc", "b\0", "b\x7f", " b", "b\t")),
    *(having((name, "x")) for name in ("connection", "keep-alive", "proxy-connection", "upgrade", "te")),
    having(("transfer-encoding", "chunked")),
    having(("te", "trailers"), ("te", "gzip")),
    *(having(("content-length", value)) for value in ("", "+1", "-0", "1, 1", "0x1", "1" * 21, "\xb2")),
    having(("content-length", "1"), ("content-length", "1")),
    having(("host", "other")),
    having(("host", "test"), ("host", "test")),
    having(("cookie", "a=1"), ("cookie", "b\r\n\r\nGET / HTTP/1.1")),
    having(PATH),
    [METHOD, SCHEME, AUTHORITY, ("a", "b"), PATH],
    *([each for each in fields() if each != missing] for missing in fields()),
    *(
        fields(path)
        for path in ("", "a", "*", "?a", "http://other/", "/a b", "/ HTTP/1.1\r\nX: y", "/\ta", "@other/")
    ),
    *(fields("/", method) for method in ("", "GET /admin", "GET\t", "G:T", "CONNECT")),
    *(
        [METHOD, SCHEME, (":authority", host), PATH]
        for host in ("", "a@b", "a/b", "a b", "a:b", "a?b", "a#b")
    ),
    *([METHOD, (":scheme", scheme), AUTHORITY, PATH] for scheme in ("", "ftp", "https://other/?")),
    having((":protocol", "websocket")),
    fields("/", "CONNECT", (":protocol", "websocket"), ("content-length", "5")),
]


@pytest.mark.parametrize("pairs", MALFORMED, ids=lambda pairs: ascii(sorted(set(pairs) ^ set(fields())))[:60])
def test_a_malformed_request_is_refused(pairs):
    with pytest.raises(BadMessage) as caught:
        read(pairs, ended=False)
    assert caught.value.status == 400


@pytest.mark.parametrize(
    ("status", "pairs"),
    [
        (400, having(("content-length", "1"))),
        (417, having(("expect", "more"))),
        (431, having(("a", "x" * 65536))),
        (501, [(":method", "CONNECT"), AUTHORITY]),
        (501, fields("/", "CONNECT", (":protocol", "connect-udp"))),
    ],
)
def test_other_refusals(status, pairs):
    with pytest.raises(BadMessage) as caught:
        read(pairs)
    assert caught.value.status == status


def test_cookies_are_joined_and_other_repeats_are_kept():
    head = read(having(("cookie", "a=1"), ("via", "x"), ("cookie", ""), ("cookie", "b=2"), ("via", "\xe9")))
    assert head.headers() == [(b"host", b"test"), (b"via", b"x"), (b"via", b"\xe9"), (b"cookie", b"a=1; b=2")]
    assert head.get(b"via") == b"x, \xe9"


@pytest.mark.parametrize("pairs", [having(("host", "TEST")), [PATH, SCHEME, METHOD, ("host", "test")]])
def test_there_is_one_host(pairs):
    assert read(pairs).headers() == [(b"host", b"test")]


def test_the_target_and_length():
    head = read(fields("/a%20b?c=d?e", "PUT", ("te", "trailers")), ended=False)
    assert (head.method, head.path(), head.query, head.version, head.length) == (
        "PUT",
        "/a b",
        b"c=d?e",
        "2",
        None,
    )
    assert read(fields("*", "OPTIONS")).length == 0
    assert read(having(("content-length", "12")), ended=False).length == 12
