"""The head of a backend's answer, checked and made fit to pass on. There is no I/O here.

`read_in_full` says what is valid. `_USUAL` is a short cut for a head whose lines can be passed on as they
stand: one pattern checks them all and finds the length, so no Python runs for each header.
"""

import re

from prefork.http.answer import BODYLESS, Answer
from prefork.http.errors import BadMessage, BadResponse
from prefork.http.h1.fields import FieldParser, body_length, keeps_alive
from prefork.http.h1.reader import MAX_HEAD
from prefork.http.head import TOKEN, Fields, Head, tokens
from prefork.proxy.headers import HOP_BY_HOP, wants_tunnel

_STATUS_LINE = re.compile(rb"HTTP/(1\.[01]) ((\d\d\d)(?: [^\r\n]*)?)\r\n").match
_SPACE_BEFORE_COLON = re.compile(rb"^(%b)[ \t]+:" % TOKEN, re.MULTILINE).sub

_STATUSES = {b"%d" % code: code for code in range(200, 600)}  # several times as quick as `int`
_blank = object.__new__

_TEXT = rb"[\t -~\x80-\xff]*+\r\n"
_UNFRAMED = rb"(?(4)(?!))(?(6)(?!))(?(8)(?!))"  # fails if one of those groups has said how the body ends
# Any number of lines to pass on. It has two groups: the digits of a Content-Length, and the name of a Date. The
# first choice is only for speed: it takes the names whose first letter shows that they cannot be special.
_LINES = rb"""(?:
      [ABE-GIJL-OQ-SV-Zabe-gijl-oq-sv-z][-\w]*+:[ ]%(text)b
    | [Cc]ontent-[Ll]ength:[ ] %(unframed)b (\d{1,18})\r\n
    | ([Dd]ate):[ ]%(text)b
    | (?!(?i:%(special)b):)[-\w]++:[ ]%(text)b
)*""" % {
    b"text": _TEXT,
    b"unframed": _UNFRAMED,
    b"special": b"|".join(sorted({*HOP_BY_HOP, b"content-length", b"date"})),
}
# The status, then lines to pass on, then perhaps some about the connection, and more to pass on after those.
_USUAL = re.compile(
    rb"""HTTP/1\.1[ ]((?!204)([2-5]\d\d)[ ][\t -~\x80-\xff]*+)\r\n
    (%(lines)b)
    (?: (?i: connection:[ ]keep-alive\r\n | keep-alive:[ ]%(text)b | transfer-encoding:[ ] %(unframed)b (chunked)\r\n )+
        (%(lines)b) )?
    \r\n"""
    % {b"lines": _LINES, b"text": _TEXT, b"unframed": _UNFRAMED},
    re.VERBOSE,
).match


class Reply(Answer):
    """`read_reply` makes one."""

    __slots__ = ("chunked", "expected", "keep_alive", "size", "upgrade")

    chunked: bool
    expected: int | None  # bytes of body, unless the request was HEAD; None if only its end will tell
    keep_alive: bool
    size: int  # of the head as it came
    upgrade: bytes | None  # only of a 101

    def switching(self, head: Head) -> Answer:
        """What to tell the client, given that this is a 101."""
        if (self.upgrade or b"").lower() != b"websocket" or not wants_tunnel(head):
            raise BadResponse("It switched to a protocol that was not asked for.")
        return Answer(200, [(b"upgrade", b"websocket"), *self.headers()])


def read_reply(data: bytes, parser: FieldParser) -> Reply | None:
    """The head that `data` begins with, or None if more of it is to come. Raises BadResponse."""
    if not (match := _USUAL(data, 0, MAX_HEAD)):
        return read_in_full(data, parser)
    reply = _blank(Reply)
    reply.status_text, code, before, digits, date, chunked, after, late_digits, late_date = match.groups()
    reply.status = _STATUSES[code]
    reply.lines = before + after if after else before
    reply.dated = date is not None or late_date is not None
    reply.length = int(digits or late_digits) if digits or late_digits else None
    reply.expected = 0 if code == b"304" else reply.length
    reply.keep_alive, reply.chunked, reply.closes, reply.size = True, chunked is not None, False, match.end()
    return reply


def read_in_full(data: bytes, parser: FieldParser) -> Reply | None:
    if (size := data.find(b"\r\n\r\n", 0, MAX_HEAD) + 4) < 4:
        if len(data) >= MAX_HEAD:
            raise BadResponse("The head of its answer is over the limit of 64K.")
        if b"HTTP/1.".startswith(data[:7]):
            return None
    if not (match := _STATUS_LINE(data, 0, size)):
        raise BadResponse("Its answer is not HTTP/1.")
    try:
        fields = _parse(data[match.end() : size], parser)
        chunked = body_length(fields) is None
    except BadMessage as error:
        raise BadResponse(str(error)) from None
    status, layout = int(match[3]), fields.layout
    staying = HOP_BY_HOP
    if (options := fields.get(b"connection")) not in (None, b"keep-alive", b"close"):
        staying |= {*tokens(options)} - {b"content-length"}
    columns = zip(layout.names, layout.spellings, fields.values, strict=False)
    headers = [(spelling, value) for name, spelling, value in columns if name not in staying]
    reply = Reply(200 if 100 <= status < 200 else match[2].decode("latin-1"), headers)
    reply.status, reply.size, reply.chunked = status, size, chunked
    reply.expected = 0 if status in BODYLESS else reply.length
    reply.keep_alive = keeps_alive(fields, match[1].decode())
    reply.upgrade = fields.get(b"upgrade")
    return reply


def _parse(block: bytes, parser: FieldParser) -> Fields:
    try:
        return Fields(*parser.parse(block))
    except BadMessage:  # RFC 9112, 5.1: a proxy removes space before an answer's colons.
        return Fields(*parser.parse(_SPACE_BEFORE_COLON(rb"\1:", block)))
