"""The fields of an HTTP/2 request, through the relay's translation. llhttp must see that one request, and no more.

In an input, `CUT` comes between a name and its value, and between fields.
"""

import httptools

from fuzz.rig import CUT, HTTP_WORDS
from prefork.http.errors import BadMessage
from prefork.http.h1.fields import FieldParser
from prefork.http.h1.reader import RequestReader
from prefork.http.h2.fields import read_head
from prefork.proxy.headers import Inward, as_chunk, claims_origin

_START = b":method|POST|:scheme|https|:authority|a|:path|/b?c|"
SEEDS = [
    each.replace(b"|", CUT)
    for each in (
        _START + b"cookie|d=e|cookie|f=g|content-length|3|te|trailers",
        _START + b"host|A|x-forwarded-for|10.0.0.1|expect|100-continue|via|1|via|2",
        b":method|CONNECT|:protocol|websocket|:scheme|http|:path|/|:authority|[::1]:1|sec-websocket-key|k",
        b":path|*|:method|OPTIONS|:scheme|http|host|a",
    )
]
WORDS = [
    *HTTP_WORDS,
    *b":path :authority :protocol host transfer-encoding connection upgrade x-forwarded-".split(),
]

_inward = Inward(claims_origin)
_parser = FieldParser()


class _Witness:
    def __init__(self) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self.body = b""
        self.messages = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))

    def on_body(self, piece: bytes) -> None:
        self.body += piece

    def on_message_complete(self) -> None:
        self.messages += 1


def check(data: bytes) -> None:
    parts = data.split(CUT)
    names, values = tuple(parts[:-1:2]), tuple(parts[1::2])
    try:
        head = read_head(names, values, ended=False)
    except BadMessage:
        return
    body = b"x" * min(3 if head.length is None else head.length, 100)
    message = b"%b %b HTTP/1.1\r\n%b\r\n" % (head.method.encode(), head.target, _inward.lines(head))

    reader = RequestReader(_parser)
    again = reader.head(message)
    assert again and not reader.buffer
    assert (again.method, again.target, again.length) == (head.method, head.target, head.length)
    given = dict(zip(names, values, strict=True))
    assert (again.target, again.get(b"host")) == (given[b":path"], given.get(b":authority") or given[b"host"])
    assert not any(map(claims_origin, again.layout.names))
    assert again.wants_websocket == (b":protocol" in given)

    # llhttp knows only some methods and targets, so it gets a request line of its own.
    witness, fields = _Witness(), message.partition(b"\r\n")[2]
    try:
        httptools.HttpRequestParser(witness).feed_data(
            b"POST / HTTP/1.1\r\n" + fields + (as_chunk(body, False) if head.length is None else body)
        )
    except httptools.HttpParserUpgrade:
        assert again.wants_websocket
    except httptools.HttpParserError:
        assert head.length and head.length >= 1 << 64
        return
    assert [name for name, _ in witness.headers] == again.layout.names
    assert (witness.body, witness.messages) == (body, (head.length or 0) <= 100)
