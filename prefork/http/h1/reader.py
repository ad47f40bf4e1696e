"""Dividing one connection's bytes into heads and bodies. The result never depends on how the bytes were split.

Bytes that belong to a later request wait in `buffer`, unparsed, until the caller asks for the next head.
"""

import re

from prefork.http.errors import BadMessage
from prefork.http.h1.chunked import ChunkedDecoder, too_large
from prefork.http.h1.fields import FieldParser, body_length, keeps_alive
from prefork.http.head import TOKEN, Head, layouts

MAX_HEAD = 65536

# Its groups are the target, its path and its query. A fragment, which no client should send, is in none of them.
TARGET = rb'(([!"$->@-~\x80-\xff]*)(?:\?([!"$-~\x80-\xff]*))?)(?:#[!-~\x80-\xff]*)?'
_REQUEST_LINE = re.compile(rb"((%b) %b HTTP/(\d\.\d))\r\n" % (TOKEN, TARGET)).match
_FULL_URL = re.compile(rb"(?i:https?)://([^/]+)(.*)").fullmatch
IS_HOST = re.compile(rb"(?:[A-Za-z0-9._~!$&'()*+,;=%-]*|\[[\w:.%]+\])(?::[0-9]*)?").fullmatch
_BLANK_LINES = re.compile(rb"[\r\n]+").match
_NONSENSE = re.compile(rb"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]|\r[^\n]|(?<!\r)\n").search
_VERSIONS = {b"1.1": "1.1", b"1.0": "1.0"}
_CR, _SLASH = b"\r/"


def _take(buffer: bytearray, size: int) -> bytes:
    """A bytearray gives up its front without moving the rest, so pipelined requests cost no more for being many."""
    front = bytes(buffer[:size])
    del buffer[:size]
    return front


class RequestReader:
    """Call `head` until it returns one, then `body` for as long as `in_body`. Both raise BadMessage."""

    __slots__ = (
        "_checked", "_chunks", "_left", "_max_body", "_parse_fields", "buffer", "expects_continue", "in_body",
        "keep_alive",
    )  # fmt: skip

    def __init__(self, parser: FieldParser, max_body: int = 0) -> None:
        self.buffer: bytes | bytearray = b""
        self.in_body = False
        self.keep_alive = True  # as the last head asked
        self.expects_continue = False  # likewise
        self._parse_fields = parser.parse
        self._max_body = max_body
        self._left = 0  # of a body whose length was declared
        self._chunks: ChunkedDecoder | None = None
        self._checked = 0  # how much of an unfinished head has been looked at

    def head(self, data: bytes) -> Head | None:
        """The next head, if `data` completes it."""
        if not self.buffer and (end := data.find(b"\r\n\r\n", 0, MAX_HEAD)) > 0 and data[0] > _CR:
            self.buffer = data[end + 4 :]
        elif data := self._gather(data):
            end = len(data) - 4
        else:
            return None

        match = _REQUEST_LINE(data)
        if match is None or match[6] not in _VERSIONS:
            raise _bad_request_line(data)
        line, method, target, path, query, version = match.groups(b"")
        layout, values = self._parse_fields(data[len(line) + 2 : end + 4])
        head = Head(line, method.decode(), target, path, query, _VERSIONS[version], layout, values)

        places = layout.places
        if not path or path[0] != _SLASH or method == b"CONNECT":
            _read_other_target(head)
        elif b"host" not in places or not IS_HOST(values[places[b"host"]]):
            _check_host(head)
        self.keep_alive = keeps_alive(head, head.version) if b"connection" in places else version == b"1.1"
        if b"content-length" in places or b"transfer-encoding" in places or b"expect" in places:
            self._prepare_for_body(head)
        return head

    def body(self, data: bytes) -> bytes:
        """The next piece of the body. It was the last if `in_body` is then false."""
        if self._chunks is not None:
            piece, self.buffer = self._chunks.feed(bytes(self.buffer) + data)
            if self._chunks.done:
                self._chunks, self.in_body = None, False
            return piece
        if isinstance(self.buffer, bytearray) and self.buffer:
            piece = _take(self.hold(data), self._left)
        else:
            data = bytes(self.buffer) + data
            piece, self.buffer = data[: self._left], data[self._left :]
        self._left -= len(piece)
        self.in_body = self._left > 0
        return piece

    def hold(self, data: bytes) -> bytearray:
        """Keep bytes that have come before their turn."""
        if not isinstance(self.buffer, bytearray):
            self.buffer = bytearray(self.buffer)
        self.buffer += data
        return self.buffer

    def _gather(self, data: bytes) -> bytes:
        """A whole head from the buffer, or nothing yet."""
        buffer = self.hold(data)
        if blank := _BLANK_LINES(buffer):  # RFC 9112, 2.2: they may come first
            del buffer[: blank.end()]
        end = buffer.find(b"\r\n\r\n", max(0, self._checked - 3), MAX_HEAD)
        if end < 0:
            self._check_unfinished(buffer)
            return b""
        self._checked = 0
        return _take(buffer, end + 4)

    def _check_unfinished(self, buffer: bytearray) -> None:
        """Refuse nonsense at once, rather than wait for a blank line that may never come."""
        checked, self._checked = self._checked, len(buffer)
        line_end = buffer.find(b"\n", 0, MAX_HEAD)
        if line_end >= checked and not ((match := _REQUEST_LINE(buffer)) and bytes(match[6]) in _VERSIONS):
            raise _bad_request_line(buffer)
        if _NONSENSE(buffer, max(0, checked - 1), MAX_HEAD):
            raise BadMessage(400, "The request is not valid HTTP: it has a stray control character.")
        if len(buffer) >= MAX_HEAD:
            if line_end < 0:
                raise BadMessage(414, "The URL is over the limit of 64K.")
            raise BadMessage(431, "The request head is over the limit of 64K.")

    def _prepare_for_body(self, head: Head) -> None:
        head.length = length = body_length(head)
        self.expects_continue = expects_continue(head) and head.version == "1.1"
        if length is None:
            if head.version == "1.0":
                raise BadMessage(400, "HTTP/1.0 has no chunked bodies.")
            self._chunks = ChunkedDecoder(self._max_body)
        elif 0 < self._max_body < length:
            raise too_large(self._max_body)
        else:
            self._left = length
        self.in_body = length != 0


def expects_continue(head: Head) -> bool:
    """Raises BadMessage if it expects anything else."""
    expectation = head.get(b"expect")
    if expectation is not None and expectation.lower() != b"100-continue":
        raise BadMessage(417, "The only expectation understood is 100-continue.")
    return expectation is not None


def _bad_request_line(data: bytes | bytearray) -> BadMessage:
    if _REQUEST_LINE(data):
        return BadMessage(505, "Only HTTP/1.0 and HTTP/1.1 are spoken here.")
    return BadMessage(400, "The request line is not a method, a URL and a version, so it is not valid HTTP.")


def _check_host(head: Head) -> None:
    host = head.get(b"host")
    if host is None:
        if head.version == "1.1":
            raise BadMessage(400, "There is no Host header.")
    elif b"host" in head.layout.repeats:
        raise BadMessage(400, "There is more than one Host header.")
    elif not IS_HOST(host):
        raise BadMessage(400, "The Host header is not a host name.")


def _read_other_target(head: Head) -> None:
    """Deal with a target that is not a path."""
    _check_host(head)
    if head.method == "CONNECT":
        raise BadMessage(501, "CONNECT is not supported.")
    if head.target == b"*" and head.method == "OPTIONS":
        return
    if not (url := _FULL_URL(head.raw_path)):
        raise BadMessage(400, "The request target is neither a path nor an http URL.")
    path = url[2] or b"/"
    head.target, head.raw_path = path + head.target[len(head.raw_path) :], path
    # RFC 9112, 3.2.2: the host in a full URL replaces the Host header.
    headers = [(b"host", url[1]), *(each for each in head.headers() if each[0] != b"host")]
    head.layout, head.values = layouts[tuple(name for name, _ in headers)], [value for _, value in headers]
    head.layout.join_repeats(head.values)
    _check_host(head)
