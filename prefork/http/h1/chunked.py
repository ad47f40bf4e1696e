"""Decoding a chunked body. httptools can do that too, but does not say where the body ends in its input."""

import re

from prefork.http.errors import BadMessage

_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]{1,16})(?:[ \t]*;[\t -~\x80-\xff]*)?\r\n").fullmatch
_PLAIN_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})\r\n").match
_NEXT_SIZE = re.compile(rb"\r\n([0-9A-Fa-f]{1,16})\r\n").match
_TRAILER = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+:[\t -~\x80-\xff]*\r\n").fullmatch
_MAX_LINE = 8192
_MAX_OVERHEAD = 65536  # extensions and trailers, in all; both are dropped

_SIZE, _DATA, _DATA_END, _TRAILERS = range(4)


class ChunkedDecoder:
    def __init__(self, max_body: int = 0) -> None:
        self.done = False
        self._max_body = max_body
        self._state = _SIZE
        self._line = b""
        self._left = 0
        self._total = 0
        self._overhead = 0

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """The body bytes in `data`, and, once `done`, the bytes that follow the body."""
        pieces: list[bytes] = []
        at, size = 0, len(data)
        while at < size and not self.done:
            if self._state == _DATA:
                piece = data[at : at + self._left]
                pieces.append(piece)
                at += len(piece)
                self._left -= len(piece)
                if not self._left:
                    self._state = _DATA_END
                continue
            between_chunks = self._state == _SIZE and not self._line
            if between_chunks and (after := self._take_plain_chunks(data, at, pieces)) > at:
                at = after
                continue
            end = data.find(b"\n", at) + 1
            line = self._line + data[at : end or size]
            if len(line) > _MAX_LINE:
                raise BadMessage(400, "A line in the chunked body is too long.")
            at, self._line = (end, b"") if end else (size, line)
            if end:
                self._take_line(line)
        return b"".join(pieces), data[at:]

    def _take_plain_chunks(self, data: bytes, at: int, pieces: list[bytes]) -> int:
        """A short cut over chunks that are whole and have no extension. Returns where it stopped."""
        room = self._max_body - self._total if self._max_body else len(data)
        keep, began = pieces.append, at
        line = _PLAIN_SIZE(data, at)
        while line and (size := int(line[1], 16)) > 0 and at - began + size <= room:
            start = line.end()
            end = start + size
            # One match checks the end of this chunk and reads the size of the next, if that is there.
            if not ((line := _NEXT_SIZE(data, end)) or data[end : end + 2] == b"\r\n"):
                break
            keep(data[start:end])
            self._total += size
            at = end + 2
        return at

    def _take_line(self, line: bytes) -> None:
        if self._state == _SIZE and (match := _SIZE_LINE(line)):
            self._left = int(match[1], 16)
            self._state = _DATA if self._left else _TRAILERS
            self._total += self._left
            # An extension that is small beside its chunk, such as a signature, is free.
            self._overhead += max(0, len(line) - 18 - self._left)
            if 0 < self._max_body < self._total:
                raise too_large(self._max_body)
        elif self._state == _DATA_END and line == b"\r\n":
            self._state = _SIZE
        elif self._state == _TRAILERS and line == b"\r\n":
            self.done = True
        elif self._state == _TRAILERS and _TRAILER(line):
            self._overhead += len(line)
        else:
            raise BadMessage(400, "The chunked body is malformed.")
        if self._overhead > _MAX_OVERHEAD:
            raise BadMessage(431, "The chunked body has over 64K of extensions and trailers.")


def too_large(max_body: int) -> BadMessage:
    return BadMessage(413, f"The body is over the limit of {max_body} bytes.")
