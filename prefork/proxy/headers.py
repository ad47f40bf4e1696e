"""What changes in a head as it crosses the proxy. There is no I/O here.

Headers that concern one hop stay behind, and the framing is always written afresh, so that neither side can be
made to see a message end where the other did not.
"""

import re

from prefork.http.errors import BadMessage, BadResponse
from prefork.http.head import CHUNKED, Fields, Head, Header
from prefork.http.memo import Memo
from prefork.http.response import Preamble

UNTIL_CLOSE = -2

_HOP_BY_HOP = frozenset(
    b"""connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer
    transfer-encoding upgrade http2-settings""".split()
)
_REWRITTEN = _HOP_BY_HOP | {b"host", b"content-length", b"expect"}
_FRAMING = frozenset({b"connection", b"content-length", b"transfer-encoding", b"upgrade"})
# The only lines of an answer that are remembered: they repeat, and hold no secrets.
_REPEATING = _FRAMING.union(
    b"""accept-ranges access-control-allow-origin cache-control content-encoding content-language content-type
    cross-origin-opener-policy date keep-alive referrer-policy server strict-transport-security vary
    x-content-type-options x-frame-options x-powered-by""".split()
)
# CGI-style backends read an underscore as a hyphen.
_CLAIMS_ORIGIN = re.compile(rb"x[-_]forwarded(?:[-_]|\Z)|forwarded\Z|x[-_]real[-_]ip\Z").match
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) (\d\d\d(?: [^\r\n]*)?)").fullmatch
_UPGRADE = b"connection: upgrade\r\nupgrade: websocket\r\n"


def _wants_tunnel(head: Head) -> bool:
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
    upgrade = _UPGRADE if head.fields.connection and _wants_tunnel(head) else b""
    return b"%b %b HTTP/1.1\r\n%b%b\r\n" % (head.method.encode(), head.target, fields, upgrade)


def as_chunk(piece: bytes, more: bool) -> bytes:
    chunk = b"%x\r\n%b\r\n" % (len(piece), piece) if piece else b""
    return chunk if more else chunk + b"0\r\n\r\n"


def _split_line(line: bytes) -> tuple[tuple[Header | None, bool, bool], bool]:
    """The header to pass on, if any; whether the line bears on framing; and whether it may be remembered."""
    name, colon, value = line.partition(b":")
    if not colon:
        raise BadResponse("A header line has no colon.")
    lowered = name.lower()
    header = None if lowered in _HOP_BY_HOP else (name, value.strip(b" \t"))
    repeats = lowered in _REPEATING and len(line) < 256
    return (header, lowered in _FRAMING, repeats), repeats


def _read_framing(block: bytes) -> tuple[tuple[Fields, set[bytes]], bool]:
    """What the framing lines decide, and which further headers they say are for this hop only."""
    try:
        fields = Fields(block)
    except BadMessage as error:
        raise BadResponse(str(error)) from None
    return (fields, set(fields.connection) - _REWRITTEN - {b"close"}), len(block) < 256


def _read_status(line: bytes) -> tuple[tuple[bool, int, bytes], bool]:
    """Whether it is HTTP/1.1; the status; and that with its phrase."""
    if not (match := _STATUS_LINE(line)):
        raise BadResponse("Its answer is not HTTP/1.")
    return (match[1] == b"1", int(match[2][:3]), match[2]), len(line) < 64


_lines, _framings, _statuses = Memo(_split_line), Memo(_read_framing), Memo(_read_status)


class Reply:
    """A backend's response head, given without its blank line. Raises BadResponse."""

    __slots__ = ("framing", "keep_alive", "length", "preamble", "repeats", "status")

    def __init__(self, raw: bytes) -> None:
        first, *lines = raw.split(b"\r\n")
        modern, self.status, text = _statuses[first]
        headers, framing = [], []
        self.repeats = True
        for line in lines:
            header, frames, repeats = _lines[line]
            if not repeats:
                self.repeats = False
            if header:
                headers.append(header)
            if frames:
                framing.append(line)
        fields, named = _framings[b"\r\n".join(framing)]
        if named:
            headers = [each for each in headers if each[0].lower() not in named]
        self.framing = fields
        self.preamble = preamble = Preamble(200 if 100 <= self.status < 200 else text, headers)
        self.length = fields.length  # of the body, unless the request was HEAD
        if preamble.bodyless:
            self.length = 0
        elif not fields.length and preamble.length is None:
            self.length = UNTIL_CLOSE
        self.keep_alive = b"close" not in fields.connection and (modern or b"keep-alive" in fields.connection)

    def switching(self, head: Head) -> bytes:
        """What to send the client, given that this is a 101."""
        if self.framing.by_name.get(b"upgrade", b"").lower() != b"websocket" or not _wants_tunnel(head):
            raise BadResponse("It switched to a protocol that was not asked for.")
        lines = self.preamble.lines.partition(b"\r\n")[2]
        return b"HTTP/1.1 101 Switching Protocols\r\n%b%b\r\n" % (_UPGRADE, lines)


def _parse(raw: bytes) -> tuple[Reply, bool]:
    reply = Reply(raw)
    return reply, reply.repeats and len(raw) < 2048


# Clear this at least once a second, since a reply that came with no date is given the current one.
replies = Memo(_parse)
