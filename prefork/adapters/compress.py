"""--compress, as a wrapper around any app. Each write is compressed and sent at once, so no stream is delayed.

An answer that                                                  Is sent
is not text or the like, is short, is encoded already,
says no-transform, or carries a digest of its bytes             as it is
is a range or a 304, or whose client takes no coding            with Vary
is any other                                                    with Vary and a weak ETag, compressed
"""

import errno
import os
import re
import socket

from prefork.adapters.encoders import ENCODERS, Encoder
from prefork.http import codings
from prefork.http.answer import Answer, left_after
from prefork.http.errors import BadMessage
from prefork.http.head import tokens
from prefork.net.backlog import FileRange
from prefork.server.request import App, Exchange, Request

_SHORTEST = 256  # below this, the coding's own bytes and headers eat the gain
_LARGEST_FILE = 8 << 20  # a file is compressed in one go, while the process's other requests wait

# Each is for an answer's lines, with a line feed put before them.
_CONTENT_TYPE = re.compile(rb"\n(?i:content-type):[ \t]*([^\r]*)").search
_MUST_NOT_CHANGE = re.compile(
    rb"""\n(?: content-encoding: | content-md5: | (?:content-|repr-)?digest:
             | cache-control:[^\r]*\bno-transform\b )""",
    re.VERBOSE | re.IGNORECASE,
).search
_VARIES = re.compile(rb"\nvary:(?:[^\r]*,)?[ \t]*(?:accept-encoding|\*)[ \t]*[,\r]", re.IGNORECASE).search
_STRONG_TAG = re.compile(rb"(\n(?i:etag):[ \t]*+)(?!W/)([^\r]*?)(?=[ \t]*\r)")
_ABOUT_PLAIN_BYTES = re.compile(rb"\n(?:content-length|accept-ranges):[^\n]*(?=\n)", re.IGNORECASE).sub


def compressing(app: App) -> App:
    def serve(request: Request) -> None:
        app(_Compressing(request))

    return serve


class _Compressing(Request):
    """It passes everything on to the real request, but holds the head of an answer until the first write."""

    __slots__ = ("_encode", "_held", "_inner", "_left")

    def __init__(self, inner: Request) -> None:
        self._inner = inner
        self._held: Answer | None = None
        self._encode: Encoder | None = None
        self._left: int | None = None  # of the body as the app writes it
        self.head, self.peer, self.body, self.more = inner.head, inner.peer, inner.body, inner.more

    def respond(self, answer: Answer, body: bytes) -> None:
        size = answer.length if answer.length is not None else self._known(len(body))
        answer, encode = self._choose(answer, size)
        if encode and self.head.method == "HEAD":
            body = b""
        elif encode:
            left_after(size or 0, len(body), last=True)
            body = encode(body, True)
        self._inner.respond(answer, body)

    def start(self, answer: Answer, size: int | None = None) -> None:
        self._held = answer
        self._left = answer.length if answer.length is not None else self._known(size)

    def _known(self, size: int | None) -> int | None:
        """An app may leave out the body for HEAD, and its size is then no guide to that for GET."""
        return None if size == 0 and self.head.method == "HEAD" else size

    def write(self, data: bytes | FileRange, last: bool = False) -> None:
        inner = self._inner
        if (answer := self._held) and not inner.over:
            if last and not isinstance(data, FileRange) and self.head.method != "HEAD":
                self.respond(answer, data)
                self._held = None
                return
            self._begin(answer, isinstance(data, FileRange) and data.left > _LARGEST_FILE)
        if self._encode is None or inner.over:
            return inner.write(data, last)
        try:
            piece = _read(data) if isinstance(data, FileRange) else data
        except OSError:
            return inner.fail()
        if self._left is not None:
            self._left = left_after(self._left, len(piece), last)
        inner.write(self._encode(piece, last) if piece or last else b"", last)

    def _begin(self, answer: Answer, too_large: bool) -> None:
        self._held = None
        answer, encode = self._choose(answer, self._left, too_large)
        self._encode = None if self.head.method == "HEAD" else encode
        self._inner.start(answer, None if encode else self._left)

    def _choose(
        self, answer: Answer, size: int | None, too_large: bool = False
    ) -> tuple[Answer, Encoder | None]:
        """The head to send, and what to do to the body."""
        head, status, lines = self.head, answer.status, b"\n" + answer.lines
        kind = _CONTENT_TYPE(lines)
        if not (codings.is_compressible(kind[1]) if kind else status == 304) or _MUST_NOT_CHANGE(lines):
            return answer, None
        if status in (204, 205) or (status not in (206, 304) and size is not None and size < _SHORTEST):
            return answer, None
        if not _VARIES(lines):
            lines += codings.VARY
        tag = _STRONG_TAG.search(lines) if status == 304 else None
        if tag and b"W/" + tag[2] in (head.get(b"if-none-match") or b""):
            lines = _weaken(lines)  # It must name the copy that the client holds, which was compressed.
        liked = codings.accepted(head.get(b"accept-encoding"), ENCODERS)
        if (
            not liked
            or too_large
            or status in (206, 304)
            or b"no-transform" in tokens(head.get(b"cache-control"))
        ):
            return answer.with_lines(lines[1:], answer.length), None
        lines = _weaken(_ABOUT_PLAIN_BYTES(b"", lines)) + b"content-encoding: %b\r\n" % liked[0]
        lean = kind is not None and kind[1].lower().startswith(b"text/event-stream")
        return answer.with_lines(lines[1:], None), ENCODERS[liked[0]](lean)

    # The rest is the real request's.

    @property
    def exchange(self) -> Exchange | None:
        return self._inner.exchange

    @exchange.setter
    def exchange(self, exchange: Exchange | None) -> None:
        self._inner.exchange = exchange

    @property
    def over(self) -> bool:  # type: ignore[override]  # No app assigns to it.
        return self._inner.over

    @property
    def answering(self) -> bool:
        return self._inner.answering

    @property
    def congested(self) -> bool:
        return self._inner.congested

    @property
    def reading(self) -> bool:
        return self._inner.reading

    @property
    def leaving(self) -> bool:
        return self._inner.leaving

    def fail(self, status: int = 500, detail: str = "") -> None:
        self._inner.fail(status, detail)

    def refuse(self, error: BadMessage) -> None:
        self._inner.refuse(error)

    def abort(self) -> None:
        self._inner.abort()

    def set_reading(self, reading: bool) -> None:
        self._inner.set_reading(reading)

    def has_unread(self) -> bool:
        return self._inner.has_unread()

    def switch(self, answer: Answer, exchange: Exchange) -> None:
        self._inner.switch(answer, exchange)

    def send(self, data: bytes) -> None:
        self._inner.send(data)

    def hang_up(self) -> None:
        self._inner.hang_up()

    def hand_over(self) -> socket.socket:
        return self._inner.hand_over()

    def begin_work(self) -> None:
        self._inner.begin_work()


def _weaken(lines: bytes) -> bytes:
    """A strong tag promises the same bytes. A weak one still matches in If-None-Match, but never in If-Range."""
    return _STRONG_TAG.sub(lambda tag: b"%bW/%b" % tag.groups(), lines)


def _read(file: FileRange) -> bytes:
    try:
        content = os.pread(file.fd, file.left, file.offset)
    finally:
        file.close()
    if len(content) < file.left:
        raise OSError(errno.EIO, "The file shrank while it was being read")
    return content
