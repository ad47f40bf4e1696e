"""Writing responses. The app chooses the status, headers and body; the framing is always ours.

So whatever an app does, the client gets the response that was meant or sees the connection close: never a forged
header, and never a body that runs into the next response.
"""

import re
import time
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any
from wsgiref.handlers import format_date_time

from prefork.http.errors import BadResponse
from prefork.http.head import Head, tokens
from prefork.http.memo import Memo

Text = str | bytes

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
PLAIN_TEXT = (b"content-type", b"text/plain; charset=utf-8")

_TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch
_CONTROL = re.compile(rb"[\0-\x08\n-\x1f\x7f]").search
_STATUS = re.compile(rb"[2-5]\d\d(?: [\t -~\x80-\xff]*)?").fullmatch
_PHRASES = {int(status): status.phrase for status in HTTPStatus}
# Values that are secret, or new each time, are never remembered.
_FLEETING = re.compile(rb"cookie|auth|token|secret|session|key|location|-id$|trace|tim(e|ing)").search
_OURS = frozenset({b"content-length", b"transfer-encoding", b"connection", b"date"})


def _to_bytes(text: Text) -> bytes:
    if isinstance(text, bytes):
        return text
    if not isinstance(text, str):
        raise BadResponse(f"A header's name and value must be text, not {type(text).__name__}.")
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        raise BadResponse(f"A header can hold only Latin-1 characters: {text[:60]!r}") from None


def _encode_name(text: Text) -> tuple[tuple[bytes, bytes, bool], bool]:
    name = _to_bytes(text)
    if not _TOKEN(name):
        raise BadResponse(f"{text!r} is not a valid header name.")
    lowered = name.lower()
    return (name + b": ", lowered if lowered in _OURS else b"", not _FLEETING(lowered)), len(name) < 64


class _Headers(dict[tuple[Text, Text], tuple[bytes, bytes, bytes, bool]]):
    """For each header: its line; its name, if it bears on framing; its value; and whether it may be remembered."""

    def __missing__(self, header: tuple[Text, Text]) -> tuple[bytes, bytes, bytes, bool]:
        name, text = header
        prefix, ours, repeats = _names[name]
        value = text.encode() if type(text) is str and text.isascii() else _to_bytes(text)
        if _CONTROL(value):
            raise BadResponse(f"The value of the header {name!r} holds a line break or control character.")
        return prefix + value + b"\r\n", ours, value, repeats


def _encode_status(status: int | Text) -> tuple[tuple[int, bytes], bool]:
    text = f"{status:d} {_PHRASES.get(status, '')}".encode() if isinstance(status, int) else _to_bytes(status)
    if not _STATUS(text):
        raise BadResponse(f"{status!r} is not the status of a final response.")
    return (int(text[:3]), b"HTTP/1.1 %b\r\n" % text.ljust(4)), len(text) < 64


_names = Memo(_encode_name)
_headers = _Headers()
_statuses = Memo(_encode_status)


class _Openings(dict[int, bytes]):
    """By the size of a whole body, what `ResponseWriter` puts before it for a usual request; empty if not so simple."""

    __slots__ = ("lines",)
    lines: bytes | None

    def __missing__(self, size: int) -> bytes:
        if self.lines is None:
            return b""
        opening = b"%bcontent-length: %d\r\n\r\n" % (self.lines, size)
        if len(self) < 16:
            self[size] = opening
        return opening


class Preamble:
    """A status and headers, checked and encoded. It may serve many responses within one second."""

    __slots__ = ("bodyless", "close", "length", "lines", "public", "status", "usual")

    def __init__(self, status: int | Text, headers: Iterable[tuple[Text, Text]] = ()) -> None:
        self.status, lines = _statuses[status]
        self.bodyless = self.status in (204, 304)
        self.length: int | None = None
        self.close = False
        self.public = True
        date = _date_line
        for header in headers:
            line, ours, value, public = _headers[header]
            if not public:
                self.public = False
            if not ours:
                lines += line
            elif ours == b"content-length":
                if not value.strip().isdigit() or self.length not in (None, int(value)):
                    raise BadResponse(f"Content-Length {value!r} is not a number, or not the only one.")
                if self.length is None and self.status != 204:
                    lines += line
                self.length = int(value)
            elif ours == b"date":
                date = line
            elif ours == b"connection":
                self.close |= b"close" in tokens(value)
        self.lines = lines + date
        self.usual = _Openings()
        self.usual.lines = None if self.close or self.bodyless or self.length is not None else self.lines
        if self.length is not None and not (self.close or self.bodyless):
            self.usual[self.length] = self.lines + b"\r\n"


class _Preambles(dict[tuple[Any, ...], Preamble]):
    def __missing__(self, key: tuple[Any, ...]) -> Preamble:
        refresh_date()
        return Preamble(key[0], key[1:])


# Look up `preambles[status, *headers]`, where each header is a tuple. It is emptied when the date changes.
preambles = _Preambles()


def preamble_for(status: int | Text, headers: Iterable[Any]) -> Preamble:
    """The same, for headers as an app gives them."""
    key: tuple[Any, ...] = (status, *headers)
    try:
        return preambles[key]
    except TypeError:  # They are lists, or hold something other than text.
        return Preamble(status, [(name, _to_bytes(value)) for name, value in key[1:]])


_date_line = b""
_date_second = 0


def refresh_date() -> None:
    global _date_line, _date_second
    if (second := int(time.time())) != _date_second:
        _date_second = second
        _date_line = b"date: %b\r\n" % format_date_time(second).encode()
        preambles.clear()


refresh_date()


class ResponseWriter:
    """Frames one response. `size` is the length of the body, if that is known although it was not declared."""

    __slots__ = ("_chunked", "_left", "keep_alive", "mute", "opening")

    def __init__(
        self, head: Head | None, preamble: Preamble, keep_alive: bool, size: int | None = None
    ) -> None:
        modern = head is None or head.version == "1.1"
        asked_head = head is not None and head.method == "HEAD"
        self.mute = preamble.bodyless or asked_head  # the body is dropped
        self._left = preamble.length
        self._chunked = False
        framing = b""
        if self._left is None and not preamble.bodyless:
            if size is not None and (size or not asked_head):
                self._left = size
                framing = b"content-length: %d\r\n" % size
            elif not asked_head and modern:
                self._chunked = True
                framing = b"transfer-encoding: chunked\r\n"
            elif not asked_head:
                keep_alive = False  # HTTP/1.0 can mark the end only by closing.
        self.keep_alive = keep_alive and not preamble.close
        if not self.keep_alive:
            framing += b"connection: close\r\n"
        elif not modern:
            framing += b"connection: keep-alive\r\n"
        self.opening = preamble.lines + framing + b"\r\n"

    def frame(self, size: int, last: bool) -> tuple[bytes, bytes]:
        """What goes before and after the next `size` bytes of body. The first "before" begins with the head."""
        before, after = self.opening, b""
        if self.mute:
            pass
        elif self._chunked:
            if size:
                before += b"%x\r\n" % size
                after = b"\r\n"
            if last:
                after += b"0\r\n\r\n"
        elif self._left is not None:
            if size > self._left:
                raise BadResponse("The body is longer than its Content-Length.")
            if last and size < self._left:
                raise BadResponse(f"The body ended {self._left - size} bytes short of its Content-Length.")
            self._left -= size
        self.opening = b""
        return before, after


def notice(status: int, detail: str = "", *headers: tuple[Text, Text]) -> tuple[Preamble, bytes]:
    """A short answer in the server's own words."""
    text = f"{_PHRASES.get(status, status)}{': ' if detail else ''}{detail}\n"
    return preamble_for(status, (PLAIN_TEXT, *headers)), text.encode()


def parting_words(status: int, detail: str = "", *headers: tuple[Text, Text]) -> bytes:
    """The bytes of a `notice` that closes the connection, for a sender that has not read the request."""
    refresh_date()
    preamble, body = notice(status, detail, *headers)
    return ResponseWriter(None, preamble, False, len(body)).opening + body
