"""Dividing one connection's bytes into heads and bodies. The result never depends on how the bytes were split.

Bytes that belong to a later request wait in `buffer`, unparsed, until the caller asks for the next head.
"""

from httptools import HttpRequestParser

from prefork.http.chunked import ChunkedDecoder, too_large
from prefork.http.errors import BadMessage
from prefork.http.head import CHUNKED, Head, check_syntax

MAX_HEAD = 65536


class RequestReader:
    __slots__ = (
        "_chunks",
        "_head",
        "_last",
        "_max_body",
        "_partial",
        "_seen",
        "_whole",
        "body_left",
        "buffer",
    )

    def __init__(self, max_body: int = 0) -> None:
        self.buffer: bytes | bytearray = b""
        self.body_left = 0  # bytes, or CHUNKED; while it is not 0, call `body` rather than `head`
        self._max_body = max_body
        self._last = b""  # the bytes of `_head`
        self._whole: bytes | None = None  # the same, if they are a whole request
        self._head: Head | None = None
        self._chunks: ChunkedDecoder | None = None
        self._partial: HttpRequestParser | None = None
        self._seen = 0  # how much of an unfinished head has been checked

    def head(self, data: bytes) -> Head | None:
        """The next head, if `data` completes it."""
        if self.buffer:
            self.hold(data)
            if self._seen and self.buffer.find(b"\r\n\r\n", max(0, self._seen - 3)) < 0:
                self._check_unfinished()
                return None
            data, self.buffer = bytes(self.buffer), b""
        elif data == self._whole:
            return self._head

        data = data.lstrip(b"\r\n")  # RFC 9112, 2.2: blank lines may come first
        end = data.find(b"\r\n\r\n", 0, MAX_HEAD) + 4
        if end < 4:
            self.buffer = data
            self._check_unfinished()
            return None
        self._seen = 0
        self.buffer = data[end:]
        raw = data[:end]
        head = self._head
        if head is None or raw != self._last:
            head = self._head = Head(raw, head.fields if head else None)
            self._last = raw
            self._whole = None if head.has_body else raw
        return self._begin_body(head) if head.has_body else head

    def body(self, data: bytes) -> bytes:
        """The next piece of the body. It was the last if `body_left` is then 0."""
        if self.buffer:
            data = bytes(self.buffer) + data
        if self._chunks is not None:
            piece, self.buffer = self._chunks.feed(data)
            if self._chunks.done:
                self._chunks = None
                self.body_left = 0
            return piece
        piece, self.buffer = data[: self.body_left], data[self.body_left :]
        self.body_left -= len(piece)
        return piece

    def hold(self, data: bytes) -> None:
        """Keep bytes that have come before their turn."""
        if not isinstance(self.buffer, bytearray):
            self.buffer = bytearray(self.buffer)
        self.buffer += data

    def _begin_body(self, head: Head) -> Head:
        self.body_left = length = head.fields.length
        if length == CHUNKED:
            self._chunks = ChunkedDecoder(self._max_body)
        elif 0 < self._max_body < length:
            raise too_large(self._max_body)
        return head

    def _check_unfinished(self) -> None:
        """Refuse nonsense at once, rather than wait for a blank line that may never come."""
        if not self._seen or self._partial is None:
            self._partial = HttpRequestParser(None)
        check_syntax(self._partial, bytes(self.buffer[self._seen : MAX_HEAD]))
        self._seen = len(self.buffer)
        if self._seen >= MAX_HEAD:
            if self.buffer.find(b"\n", 0, MAX_HEAD) < 0:
                raise BadMessage(414, "The URL is over the limit of 64K.")
            raise BadMessage(431, "The request head is over the limit of 64K.")
