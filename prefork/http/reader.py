"""Dividing one connection's bytes into heads and bodies. The result never depends on how the bytes were split.

Bytes that belong to a later request wait in `buffer`, unparsed, until the caller asks for the next head.
"""

import re

from httptools import HttpRequestParser

from prefork.http.chunked import ChunkedDecoder, too_large
from prefork.http.errors import BadMessage
from prefork.http.head import CHUNKED, Head, check_syntax

MAX_HEAD = 65536

_BLANK_LINES = re.compile(rb"[\r\n]+").match


def _take(buffer: bytearray, size: int) -> bytes:
    """A bytearray gives up its front without moving the rest, so pipelined requests cost no more for being many."""
    front = bytes(buffer[:size])
    del buffer[:size]
    return front


class RequestReader:
    __slots__ = (
        "_chunks", "_head", "_last", "_max_body", "_partial", "_seen", "_whole", "body_left", "buffer"
    )  # fmt: skip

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
            raw = self._cut_head(data)
        elif data == self._whole:
            return self._head
        elif self._whole and self._head and len(data) <= MAX_HEAD and (sequel := self._head.sequel(data)):
            self._head, self._last, self._whole = sequel, data, data
            return sequel
        elif (end := data.find(b"\r\n\r\n", 0, MAX_HEAD) + 4) >= 4 and data[0] > 13:  # 13 is CR
            raw, self.buffer = data[:end], data[end:]
        else:
            raw = self._cut_head(data)
        if raw is None:
            return None
        head = self._head
        if head is None or raw != self._last:
            head = self._head = Head(raw, head.fields if head else None)
            self._last = raw
            self._whole = None if head.has_body else raw
        return self._begin_body(head) if head.has_body else head

    def _cut_head(self, data: bytes) -> bytes | None:
        buffer = self.hold(data)
        if blank := _BLANK_LINES(buffer):  # RFC 9112, 2.2: they may come first
            del buffer[: blank.end()]
        end = buffer.find(b"\r\n\r\n", max(0, self._seen - 3), MAX_HEAD) + 4
        if end < 4:
            self._check_unfinished()
            return None
        self._seen = 0
        return _take(buffer, end)

    def body(self, data: bytes) -> bytes:
        """The next piece of the body. It was the last if `body_left` is then 0."""
        if self._chunks is not None:
            piece, self.buffer = self._chunks.feed(bytes(self.buffer) + data)
            if self._chunks.done:
                self._chunks = None
                self.body_left = 0
            return piece
        if isinstance(self.buffer, bytearray) and self.buffer:
            piece = _take(self.hold(data), self.body_left)
        else:
            data = bytes(self.buffer) + data
            piece, self.buffer = data[: self.body_left], data[self.body_left :]
        self.body_left -= len(piece)
        return piece

    def hold(self, data: bytes) -> bytearray:
        """Keep bytes that have come before their turn."""
        if not isinstance(self.buffer, bytearray):
            self.buffer = bytearray(self.buffer)
        self.buffer += data
        return self.buffer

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
