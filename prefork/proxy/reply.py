"""The head of a backend's answer, checked and made fit to pass on. There is no I/O here.

`Reply.read_in_full` says what is valid. `_USUAL` is a short cut for a head whose lines can be passed on as they
stand: one pattern checks them all and finds the length, so no Python runs for each header.
"""

import re

from prefork.http.answer import BODYLESS, Answer
from prefork.http.errors import BadMessage, BadResponse
from prefork.http.h1.fields import FieldParser, body_length, keeps_alive
from prefork.http.head import TOKEN, Fields, Head, tokens
from prefork.proxy.headers import HOP_BY_HOP, wants_tunnel

_STATUS_LINE = re.compile(rb"HTTP/(1\.[01]) ((\d\d\d)(?: [^\r\n]*)?)\r\n").match
_SPACE_BEFORE_COLON = re.compile(rb"^(%b)[ \t]+:" % TOKEN, re.MULTILINE).sub

_TEXT = rb"[\t -~\x80-\xff]*+\r\n"
# Any number of lines to pass on. It has two groups: the digits of a Content-Length, which fails if groups 4 or 7
# hold some already, and the name of a Date. The first choice takes the names that cannot be special, for speed.
_LINES = rb"""(?:
      [ABE-GIJL-OQ-SV-Zabe-gijl-oq-sv-z][-\w]*+:[ ]%(text)b
    | [Cc]ontent-[Ll]ength:[ ](?(4)(?!))(?(7)(?!))(\d{1,18})\r\n
    | ([Dd]ate):[ ]%(text)b
    | (?!(?i:%(special)b):)[-\w]++:[ ]%(text)b
)*""" % {b"text": _TEXT, b"special": b"|".join(sorted({*HOP_BY_HOP, b"content-length", b"date"}))}
_USUAL = re.compile(
    rb"""HTTP/1\.1[ ]((?![23]04)([2-5]\d\d)[ ][\t -~\x80-\xff]*+)\r\n
    (%(lines)b)
    (?: (?:(?i:connection:[ ]keep-alive)\r\n | (?i:keep-alive):[ ]%(text)b)++ (%(lines)b) )?
    \r\n"""
    % {b"lines": _LINES, b"text": _TEXT},
    re.VERBOSE,
).match


class Reply(Answer):
    """`data` begins with the head, whose blank line ends at `end`. Raises BadResponse."""

    __slots__ = ("chunked", "expected", "keep_alive", "upgrade")

    chunked: bool
    expected: int | None  # bytes of body, unless the request was HEAD; None if only its end will tell
    keep_alive: bool
    upgrade: bytes | None  # only of a 101

    def __init__(self, data: bytes, end: int, parser: FieldParser) -> None:
        if not (match := _USUAL(data, 0, end)):
            self.read_in_full(data[:end], parser)
            return
        self.status_text, code, before, digits, date, after, late_digits, late_date = match.groups()
        self.status = int(code)
        self.lines = before + after if after else before
        self.dated = date is not None or late_date is not None
        self.length = self.expected = int(digits or late_digits) if digits or late_digits else None
        self.keep_alive = True
        self.chunked = self.closes = False

    def read_in_full(self, raw: bytes, parser: FieldParser) -> None:
        if not (match := _STATUS_LINE(raw)):
            raise BadResponse("Its answer is not HTTP/1.")
        try:
            fields = _parse(raw[match.end() :], parser)
            self.chunked = body_length(fields) is None
        except BadMessage as error:
            raise BadResponse(str(error)) from None
        status, layout = int(match[3]), fields.layout
        staying = HOP_BY_HOP.union(set(tokens(fields.get(b"connection"))) - {b"content-length"})
        columns = zip(layout.names, layout.spellings, fields.values, strict=False)
        headers = [(spelling, value) for name, spelling, value in columns if name not in staying]
        Answer.__init__(self, 200 if 100 <= status < 200 else match[2].decode("latin-1"), headers)
        self.status = status
        self.expected = 0 if status in BODYLESS else self.length
        self.keep_alive = keeps_alive(fields, match[1].decode())
        self.upgrade = fields.get(b"upgrade")

    def switching(self, head: Head) -> Answer:
        """What to tell the client, given that this is a 101."""
        if (self.upgrade or b"").lower() != b"websocket" or not wants_tunnel(head):
            raise BadResponse("It switched to a protocol that was not asked for.")
        return Answer(200, [(b"upgrade", b"websocket"), *self.headers()])


def _parse(block: bytes, parser: FieldParser) -> Fields:
    try:
        return Fields(*parser.parse(block))
    except BadMessage:  # RFC 9112, 5.1: a proxy removes space before an answer's colons.
        return Fields(*parser.parse(_SPACE_BEFORE_COLON(rb"\1:", block)))
