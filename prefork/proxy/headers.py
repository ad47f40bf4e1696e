"""What changes in a request's head as it crosses to a backend. There is no I/O here.

Headers that concern one hop stay behind, and the framing is always written afresh, so that neither side can be
made to see a message end where the other did not.
"""

import re
from collections.abc import Callable
from functools import partial

from prefork.http.head import Head, Layout, is_small, tokens
from prefork.http.memo import Memo

HOP_BY_HOP = frozenset(
    b"""connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer
    transfer-encoding upgrade http2-settings""".split()
)
_REWRITTEN = HOP_BY_HOP | {b"content-length", b"expect"}
_UPGRADE = b"connection: upgrade\r\nupgrade: websocket\r\n"

# CGI-style backends read an underscore as a hyphen.
claims_origin = re.compile(rb"x[-_]forwarded(?:[-_]|\Z)|forwarded\Z|x[-_]real[-_]ip\Z").match


class _Crossing:
    """What becomes of the headers of one layout. `form % values` is the lines of those that are passed on."""

    __slots__ = ("connection_at", "form", "has_host", "has_length", "has_upgrade")

    def __init__(self, stays: Callable[[bytes], object], layout: Layout) -> None:
        places = layout.places
        lines = [
            b"%.0b" if name in _REWRITTEN or stays(name) else spelling.replace(b"%", b"%%") + b": %b\r\n"
            for name, spelling in zip(layout.names, layout.spellings, strict=True)
        ]
        self.form = b"".join(lines) + b"%.0b" * len(layout.repeats)
        self.connection_at = places.get(b"connection")
        self.has_host = b"host" in places
        self.has_length = b"content-length" in places
        self.has_upgrade = b"upgrade" in places


class Inward:
    """`stays` picks, by names in lower case, the headers that stay behind besides those for one hop."""

    def __init__(self, stays: Callable[[bytes], object]) -> None:
        self._stays = stays
        self._crossings: Memo[Layout, _Crossing] = Memo(partial(_Crossing, stays), is_small)

    def lines(self, head: Head, default_host: bytes = b"localhost") -> bytes:
        """The header lines to pass on, with a Host, the body's framing, and any upgrade to a WebSocket."""
        crossing = self._crossings[head.layout]
        if crossing.connection_at is not None and head.values[crossing.connection_at] != b"keep-alive":
            crossing = self._less_named(head) or crossing
        lines = crossing.form % tuple(head.values)
        if head.length is None:
            lines += b"Transfer-Encoding: chunked\r\n"
        elif head.length or crossing.has_length:
            lines += b"Content-Length: %d\r\n" % head.length
        if crossing.has_upgrade and wants_tunnel(head):
            lines += _UPGRADE
        return lines if crossing.has_host else b"Host: %b\r\n%b" % (default_host, lines)

    def _less_named(self, head: Head) -> _Crossing | None:
        """A Connection header may name further headers that are for one hop only."""
        named = head.layout.places.keys() & tokens(head.get(b"connection"))
        if named := named - _REWRITTEN - {b"host"}:
            return _Crossing(lambda name: name in named or self._stays(name), head.layout)
        return None


def wants_tunnel(head: Head) -> bool:
    """Only a WebSocket may switch: over h2c a client could send requests that no route has seen."""
    return head.wants_websocket and head.method == "GET"


def as_chunk(piece: bytes, more: bool) -> bytes:
    chunk = b"%x\r\n%b\r\n" % (len(piece), piece) if piece else b""
    return chunk if more else chunk + b"0\r\n\r\n"
