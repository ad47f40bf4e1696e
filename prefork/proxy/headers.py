"""What changes in a head as it crosses the proxy. There is no I/O here.

Headers that concern one hop stay behind, and the framing is always written afresh, so that neither side can be
made to see a message end where the other did not.
"""

import re
from collections.abc import Callable
from functools import partial
from itertools import compress

from prefork.http.answer import BODYLESS, Answer
from prefork.http.errors import BadMessage, BadResponse
from prefork.http.h1.fields import FieldParser, body_length, keeps_alive
from prefork.http.head import Fields, Head, Layout, is_small, tokens
from prefork.http.memo import Memo

_HOP_BY_HOP = frozenset(
    b"""connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer
    transfer-encoding upgrade http2-settings""".split()
)
_REWRITTEN = _HOP_BY_HOP | {b"host", b"content-length", b"expect"}
# CGI-style backends read an underscore as a hyphen.
_CLAIMS_ORIGIN = re.compile(rb"x[-_]forwarded(?:[-_]|\Z)|forwarded\Z|x[-_]real[-_]ip\Z").match
_STATUS_LINE = re.compile(rb"HTTP/(1\.[01]) ((\d\d\d)(?: [^\r\n]*)?)\r\n").match
_UPGRADE = b"connection: upgrade\r\nupgrade: websocket\r\n"


class _Crossing:
    """Which of a layout's headers are passed on."""

    def __init__(self, stays: Callable[[bytes], object], layout: Layout) -> None:
        self.passes = [not stays(name) for name in layout.names]
        self.spellings = [*compress(layout.spellings, self.passes)]
        self.parts = [part for name in self.spellings for part in (name + b": ", b"", b"\r\n")]


class _Direction:
    def __init__(self, stays: Callable[[bytes], object]) -> None:
        self._stays = stays
        self._crossings: Memo[Layout, _Crossing] = Memo(partial(_Crossing, stays), is_small)

    def crossing(self, fields: Fields) -> _Crossing:
        """A Connection header may name further headers that are for one hop only."""
        options = fields.get(b"connection")
        if options not in (None, b"keep-alive", b"close") and (named := set(tokens(options)) - _REWRITTEN):
            return _Crossing(lambda name: name in named or self._stays(name), fields.layout)
        return self._crossings[fields.layout]


_INWARD = _Direction(lambda name: name in _REWRITTEN or _CLAIMS_ORIGIN(name))
_OUTWARD = _Direction(_HOP_BY_HOP.__contains__)


def _wants_tunnel(head: Head) -> bool:
    """Only a WebSocket may switch: over h2c a client could send requests that no route has seen."""
    return b"upgrade" in head.layout.places and head.wants_websocket and head.method == "GET"


def request_head(head: Head, client: str | None, scheme: str, default_host: str) -> bytes:
    """What to send a backend."""
    host = head.get(b"host")
    if host is None:
        host = default_host.encode()
    crossing = _INWARD.crossing(head)
    lines = crossing.parts.copy()
    lines[1::3] = compress(head.values, crossing.passes)
    if head.length is None:
        lines.append(b"Transfer-Encoding: chunked\r\n")
    elif head.length or b"content-length" in head.layout.places:
        lines.append(b"Content-Length: %d\r\n" % head.length)
    if client:
        lines.append(b"X-Forwarded-For: %b\r\n" % client.encode())
    return b"%b %b HTTP/1.1\r\nHost: %b\r\n%bX-Forwarded-Proto: %b\r\nX-Forwarded-Host: %b\r\n%b\r\n" % (
        head.method.encode(), head.target, host, b"".join(lines), scheme.encode(), host,
        _UPGRADE if _wants_tunnel(head) else b"",
    )  # fmt: skip


def as_chunk(piece: bytes, more: bool) -> bytes:
    chunk = b"%x\r\n%b\r\n" % (len(piece), piece) if piece else b""
    return chunk if more else chunk + b"0\r\n\r\n"


class Reply:
    """A backend's response head, given through its blank line. Raises BadResponse."""

    __slots__ = ("_fields", "answer", "chunked", "keep_alive", "length", "status")

    def __init__(self, raw: bytes, parser: FieldParser) -> None:
        if not (match := _STATUS_LINE(raw)):
            raise BadResponse("Its answer is not HTTP/1.")
        try:
            self._fields = fields = Fields(*parser.parse(raw[match.end() :]))
            self.chunked = body_length(fields) is None
        except BadMessage as error:
            raise BadResponse(str(error)) from None
        self.status = int(match[3])
        crossing = _OUTWARD.crossing(fields)
        headers = zip(crossing.spellings, compress(fields.values, crossing.passes))  # noqa: B905
        self.answer = Answer(200 if 100 <= self.status < 200 else match[2].decode("latin-1"), headers)
        # Of the body, unless the request was HEAD. None if it is chunked, or ends with the connection.
        self.length = 0 if self.status in BODYLESS else self.answer.length
        self.keep_alive = keeps_alive(fields, match[1].decode())

    def switching(self, head: Head) -> Answer:
        """What to tell the client, given that this is a 101."""
        if (self._fields.get(b"upgrade") or b"").lower() != b"websocket" or not _wants_tunnel(head):
            raise BadResponse("It switched to a protocol that was not asked for.")
        return Answer(200, [(b"upgrade", b"websocket"), *self.answer.headers()])
