"""What changes in a head as it crosses the proxy. There is no I/O here.

Headers that concern one hop stay behind, and the framing is always written afresh, so that neither side can be
made to see a message end where the other did not.
"""

import re

from prefork.http.errors import BadMessage, BadResponse
from prefork.http.head import CHUNKED, Fields, Head
from prefork.http.memo import Memo
from prefork.http.response import Preamble

UNTIL_CLOSE = -2

_HOP_BY_HOP = frozenset(
    b"""connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer
    transfer-encoding upgrade http2-settings""".split()
)
_REWRITTEN = _HOP_BY_HOP | {b"host", b"content-length", b"expect"}
# CGI-style backends read an underscore as a hyphen.
_CLAIMS_ORIGIN = re.compile(rb"x[-_]forwarded(?:[-_]|\Z)|forwarded\Z|x[-_]real[-_]ip\Z").match
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) (\d\d\d(?: [^\r\n]*)?)").fullmatch
_UPGRADE = b"connection: upgrade\r\nupgrade: websocket\r\n"


def wants_tunnel(head: Head) -> bool:
    """Only a WebSocket may switch: over h2c a client could send requests that no route has seen."""
    return head.upgrade == b"websocket" and head.method == "GET"


def request_fields(fields: Fields, client: str | None, scheme: str, default_host: str) -> bytes:
    """The header lines to send on, without the blank line."""
    host = fields.by_name.get(b"host", default_host.encode())
    dropped = _REWRITTEN.union(fields.connection) if fields.connection else _REWRITTEN
    lines = [b"Host: " + host]
    lines += [
        line
        for (name, _), line in zip(fields.headers, fields.block.split(b"\r\n"), strict=False)
        if name not in dropped and not _CLAIMS_ORIGIN(name)
    ]
    if fields.length == CHUNKED:
        lines.append(b"Transfer-Encoding: chunked")
    elif b"content-length" in fields.by_name:
        lines.append(b"Content-Length: %d" % fields.length)
    if client:
        lines.append(b"X-Forwarded-For: " + client.encode())
    lines.append(b"X-Forwarded-Proto: %b\r\nX-Forwarded-Host: %b\r\n" % (scheme.encode(), host))
    return b"\r\n".join(lines)


def request_head(head: Head, fields: bytes) -> bytes:
    upgrade = _UPGRADE if head.fields.connection and wants_tunnel(head) else b""
    return b"%b %b HTTP/1.1\r\n%b%b\r\n" % (head.method.encode(), head.target, fields, upgrade)


def as_chunk(piece: bytes, more: bool) -> bytes:
    chunk = b"%x\r\n%b\r\n" % (len(piece), piece) if piece else b""
    return chunk if more else chunk + b"0\r\n\r\n"


class Reply:
    """A backend's response head, given without its blank line. Raises BadResponse."""

    __slots__ = ("keep_alive", "length", "preamble", "status", "upgrade")

    def __init__(self, raw: bytes) -> None:
        line, _, block = raw.partition(b"\r\n")
        if not (match := _STATUS_LINE(line)):
            raise BadResponse("Its answer is not HTTP/1.")
        try:
            fields = Fields(block)
        except BadMessage as error:
            raise BadResponse(str(error)) from None
        self.status = status = int(match[2][:3])
        self.upgrade = fields.by_name.get(b"upgrade", b"").lower()
        dropped = _HOP_BY_HOP.union(fields.connection) - {b"content-length"}
        headers = []
        for (name, value), each in zip(fields.headers, block.split(b"\r\n"), strict=False):
            if len(name) == len(each):
                raise BadResponse("A header line has no colon.")
            if name not in dropped:
                headers.append((each[: len(name)], value))
        self.preamble = Preamble(200 if 100 <= status < 200 else match[2], headers)
        self.length = fields.length  # of the body, unless the request was HEAD
        if self.preamble.bodyless:
            self.length = 0
        elif not fields.length and self.preamble.length is None:
            self.length = UNTIL_CLOSE
        modern = match[1] == b"1" or b"keep-alive" in fields.connection
        self.keep_alive = modern and b"close" not in fields.connection

    def switching(self) -> bytes:
        """The head to send the client, if this is a 101."""
        lines = self.preamble.lines.partition(b"\r\n")[2]
        return b"HTTP/1.1 101 Switching Protocols\r\n%b%b\r\n" % (_UPGRADE, lines)


def _parse(raw: bytes) -> tuple[Reply, bool]:
    reply = Reply(raw)
    return reply, reply.preamble.public and len(raw) < 2048


# Clear this at least once a second, since a reply that came with no date is given the current one.
replies = Memo(_parse)
