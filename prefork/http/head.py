"""A request's head. llhttp judges its syntax; the rules that llhttp leaves to a server are here.

Clients repeat themselves, so a head shares its `Fields` with the one before it on the same connection when
their header lines are identical. Neither is ever changed, except for `memo`, where the one adapter that serves
the connection keeps what it derived.
"""

import re
from typing import Any
from urllib.parse import unquote_to_bytes

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from prefork.http.errors import BadMessage
from prefork.http.memo import CAPACITY

Header = tuple[bytes, bytes]

CHUNKED = -1

_HOST = re.compile(rb"(?:\[[\w:.%]+\]|[\w.~!$&'()*+,;=%-]*)(?::\d*)?").fullmatch
_ABSOLUTE = re.compile(rb"(?i:https?)://([^/?#]+)/?(.*)").fullmatch
_PLAIN_GET = re.compile(rb"GET (/[!-~]*)").fullmatch
_blank = object.__new__
_VERSIONS = {b"HTTP/1.1": "1.1", b"HTTP/1.0": "1.0"}
_DECISIVE = frozenset({b"content-length", b"transfer-encoding", b"connection", b"expect"})

# The only lines that are remembered across connections: they repeat, and hold no secrets.
COMMON = frozenset(
    b"""accept accept-charset accept-encoding accept-language cache-control connection content-length
    content-type dnt expect host origin pragma priority sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform
    sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user sec-gpc te transfer-encoding upgrade
    upgrade-insecure-requests user-agent x-forwarded-host x-forwarded-port x-forwarded-proto
    x-requested-with""".split()
)


class _Lines(dict[bytes, Header]):
    """Header lines, split. A common one costs a look-up in C."""

    def __missing__(self, line: bytes) -> Header:
        name, _, value = line.partition(b":")
        header = name, value = name.lower(), value.strip(b" \t")
        if name in COMMON:
            if name == b"host" and not _HOST(value):
                raise BadMessage(400, "The Host header is not a host name.")
            if len(line) < 256:
                if len(self) >= CAPACITY:
                    self.clear()
                self[line] = header
        return header


_header_from_line = _Lines().__getitem__


def tokens(value: bytes) -> list[bytes]:
    """The items of a comma-separated header, in lower case."""
    return [token.strip(b" \t") for token in value.lower().split(b",")]


class Fields:
    """The header lines, and what they decide."""

    __slots__ = ("block", "by_name", "connection", "expects", "headers", "length", "memo")

    def __init__(self, block: bytes) -> None:
        self.block = block
        self.headers: list[Header] = [*map(_header_from_line, block.split(b"\r\n"))] if block else []
        self.by_name = by_name = dict(self.headers)  # with repeated headers joined
        self.memo: Any = None
        self.length = 0  # of the body, or CHUNKED
        self.connection: list[bytes] | tuple[()] = ()
        self.expects = False  # 100-continue
        if len(by_name) != len(self.headers):
            self._join_repeats()
        if not by_name.keys().isdisjoint(_DECISIVE):
            self._decide()

    def _join_repeats(self) -> None:
        values: dict[bytes, list[bytes]] = {}
        for name, value in self.headers:
            values.setdefault(name, []).append(value)
        if len(values.get(b"host", ())) > 1:
            raise BadMessage(400, "There is more than one Host header.")
        for name, each in values.items():
            self.by_name[name] = (b"; " if name == b"cookie" else b", ").join(each)

    def _decide(self) -> None:
        by_name = self.by_name
        if b"connection" in by_name:
            value = by_name[b"connection"]
            self.connection = [value] if value in (b"keep-alive", b"close") else tokens(value)
        if b"transfer-encoding" in by_name:
            codings = tokens(by_name[b"transfer-encoding"])
            if codings[-1] != b"chunked" or b"content-length" in by_name:
                raise BadMessage(400, "The length of the body is ambiguous.")
            if len(codings) > 1:
                raise BadMessage(501, "The only transfer coding understood is chunked.")
            self.length = CHUNKED
        elif b"content-length" in by_name:
            digits = by_name[b"content-length"]
            if not digits.isdigit() or len(digits) > 20:
                raise BadMessage(400, "Content-Length is not a number.")
            self.length = int(digits)
        if b"expect" in by_name:
            if by_name[b"expect"].lower() != b"100-continue":
                raise BadMessage(417, "The only expectation understood is 100-continue.")
            self.expects = True


class Head:
    __slots__ = (
        "_ending", "fields", "has_body", "keep_alive", "line", "memo", "method", "query", "raw_path", "target",
        "usual", "version",
    )  # fmt: skip

    def __init__(self, raw: bytes, previous: Fields | None = None) -> None:
        """Parse a whole head, from the request line through the blank line."""
        line, _, block = raw[:-4].partition(b"\r\n")
        fields = previous if previous is not None and previous.block == block else None
        check_syntax(HttpRequestParser(None), line + b"\r\n" if fields else raw)
        try:
            method, target, protocol = line.split(b" ")
            self.version = version = _VERSIONS[protocol]
        except ValueError:
            raise BadMessage(400, "The request line is malformed.") from None
        except KeyError:
            raise BadMessage(505, "Only HTTP/1.0 and HTTP/1.1 are spoken here.") from None
        fields = fields or Fields(block)
        if version == "1.1":
            if b"host" not in fields.by_name:
                raise BadMessage(400, "There is no Host header.")
            self.keep_alive = b"close" not in fields.connection
        elif fields.length == CHUNKED:
            raise BadMessage(400, "HTTP/1.0 has no chunked bodies.")
        else:
            self.keep_alive = b"keep-alive" in fields.connection and b"close" not in fields.connection
        self._ending = raw[len(line) - len(protocol) - 1 :]
        if target[0] != 47 or method == b"CONNECT":  # 47 is "/"
            target, fields = _other_target(method, target, fields)
            self._ending = b""
        self.line = line
        self.method = method.decode()
        self.target = target
        self.raw_path, _, self.query = target.partition(b"?")
        self.fields = fields
        self.has_body = fields.length != 0
        # Its response needs no special framing.
        self.usual = self.keep_alive and version == "1.1" and method != b"HEAD"
        self.memo: Any = None

    def sequel(self, data: bytes) -> "Head | None":
        """A short cut for when `data` is this GET over again with another plain URL, and nothing more."""
        ending = self._ending
        if not (ending and self.method == "GET" and data.endswith(ending)):
            return None
        if not (plain := _PLAIN_GET(data, 0, len(data) - len(ending))):
            return None
        head = _blank(Head)
        head.line, head.target = plain[0] + ending[:9], plain[1]
        head.raw_path, _, head.query = head.target.partition(b"?")
        head.method, head.version, head.fields, head.memo = "GET", self.version, self.fields, None
        head.keep_alive, head.usual, head.has_body, head._ending = (
            self.keep_alive,
            self.usual,
            self.has_body,
            ending,
        )
        return head

    def path(self, encoding: str = "utf-8") -> str:
        raw = self.raw_path
        if 37 in raw:  # "%"
            try:  # Spelled as Python's own escapes, it is decoded in C, several times as fast.
                raw = (
                    raw.replace(b"\\", b"%5c")
                    .replace(b"%", b"\\x")
                    .decode("unicode_escape")
                    .encode("latin-1")
                )
            except UnicodeError:
                raw = unquote_to_bytes(raw)
        return raw.decode(encoding, "replace")

    @property
    def upgrade(self) -> bytes | None:
        """The protocol that the client asks to switch to, in lower case."""
        fields = self.fields
        if b"upgrade" in fields.connection and self.version == "1.1" and not fields.length:
            return fields.by_name.get(b"upgrade", b"").lower() or None
        return None


def _other_target(method: bytes, target: bytes, fields: Fields) -> tuple[bytes, Fields]:
    if method == b"CONNECT":
        raise BadMessage(501, "CONNECT is not supported.")
    if target == b"*" and method == b"OPTIONS":
        return target, fields
    if not (url := _ABSOLUTE(target)):
        raise BadMessage(400, "The request target is neither a path nor an http URL.")
    # RFC 9112, 3.2.2: the host in a full URL replaces the Host header.
    others = (b"%b: %b" % header for header in fields.headers if header[0] != b"host")
    return b"/" + url[2], Fields(b"\r\n".join((b"host: " + url[1], *others)))


def check_syntax(parser: HttpRequestParser, data: bytes) -> None:
    """Feed `parser` the next bytes of a head."""
    try:
        parser.feed_data(data)
    except HttpParserUpgrade:
        pass  # Whether to switch protocols is the app's choice; until then the request is an ordinary one.
    except HttpParserError as error:
        raise BadMessage(400, f"{error}. The request is not valid HTTP.") from None
