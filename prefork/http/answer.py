"""The head of a response: a status and headers, checked so that nothing in them can pass for anything else.

As with requests, what follows from the names is worked out once for each order of them, as a `_Template`. The
values are checked all together, and only an answer that fails that check is looked at header by header.
"""

import re
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from time import gmtime, time
from typing import Any

from prefork.http.errors import BadResponse
from prefork.http.head import TOKEN, Header, tokens
from prefork.http.memo import Memo, few_names

Text = str | bytes

PLAIN_TEXT = (b"content-type", b"text/plain; charset=utf-8")
BODYLESS = frozenset({101, 204, 304})

_IS_TOKEN = re.compile(TOKEN).fullmatch
_HAS_CONTROL = re.compile(rb"[\0-\x08\n-\x1f\x7f]").search
_IS_STATUS = re.compile(rb"[2-5]\d\d(?: [\t -~\x80-\xff]*)?").fullmatch
_PHRASES = {int(status): status.phrase for status in HTTPStatus}
_ABOUT_THE_CONNECTION = frozenset({b"connection", b"transfer-encoding"})
_MAX_DIGITS = 20
_DAYS = b"Mon Tue Wed Thu Fri Sat Sun".split()
_MONTHS = b"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()


def _to_bytes(text: object) -> bytes:
    if isinstance(text, bytes | bytearray):
        return bytes(text)
    if not isinstance(text, str):
        raise BadResponse(f"A header's name and value must be text, not {type(text).__name__}.")
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        raise BadResponse(f"A header can hold only Latin-1 characters: {text[:60]!r}") from None


def _read_status(status: int | Text) -> tuple[int, bytes]:
    text = f"{status:d} {_PHRASES.get(status, '')}".encode() if isinstance(status, int) else _to_bytes(status)
    if not _IS_STATUS(text):
        raise BadResponse(f"{status!r} is not the status of a final response.")
    return int(text[:3]), text.ljust(4)


# The standard statuses, in each spelling that is common.
_STATUSES: dict[int | Text, tuple[int, bytes]] = {
    spelling: _read_status(spelling)
    for code, phrase in _PHRASES.items()
    if code >= 200
    for spelling in (code, f"{code} {phrase}", f"{code} {phrase.upper()}")
}


def _check_name(text: object) -> bytes:
    if not _IS_TOKEN(name := _to_bytes(text)):
        raise BadResponse(f"{text!r} is not a valid header name.")
    return name


class _Template:
    """Header lines with a gap for each value. It is `plain` if no name among them needs more than copying."""

    __slots__ = ("dated", "is_text", "length_at", "parts", "plain")

    def __init__(self, names: tuple[Text, ...]) -> None:
        checked = [*map(_check_name, names)]
        lowered = [*map(bytes.lower, checked)]
        self.is_text = bool(names) and isinstance(names[0], str)
        self.dated = b"date" in lowered
        self.length_at = lowered.index(b"content-length") if b"content-length" in lowered else None
        self.plain = lowered.count(b"content-length") < 2 and _ABOUT_THE_CONNECTION.isdisjoint(lowered)
        parts = [part for name in checked for part in (name + b": ", b"", b"\r\n")]
        self.parts: list[Any] = [*map(bytes.decode, parts)] if self.is_text else parts


_templates: Memo[tuple[Text, ...], _Template] = Memo(_Template, few_names)


class Answer:
    """Raises BadResponse. Headers about the connection are left out, since the framing is never the app's."""

    __slots__ = ("closes", "dated", "length", "lines", "status", "status_text")

    status: int
    status_text: bytes  # the code and its phrase
    lines: bytes  # "name: value\r\n" for each header
    length: int | None  # of the body, if that is declared
    dated: bool  # it has a Date of its own
    closes: bool  # it asks for the connection to be closed

    def __init__(self, status: int | Text, headers: Iterable[Any] = ()) -> None:
        self.status, self.status_text = _STATUSES.get(status) or _read_status(status)
        self.closes = False
        columns: Sequence[tuple[Any, ...]] = [*zip(*headers)] or [(), ()]  # noqa: B905  # A keyword costs 0.2 µs.
        try:
            names, values = columns
            template = _templates[names]
            parts = template.parts.copy()
            parts[1::3] = values
            if template.is_text:
                together, self.lines = "".join(values), "".join(parts).encode("latin-1")
            else:
                together, self.lines = b"".join(values).decode("latin-1"), b"".join(parts)
            if template.plain and together.isprintable() and self.status != 204:
                self.dated = template.dated
                if template.length_at is None:
                    self.length = None
                    return
                if (digits := values[template.length_at]).isdigit():
                    self.length = int(digits)
                    return
        except (TypeError, ValueError):
            pass
        self._take_one_by_one(columns)

    def _take_one_by_one(self, columns: Sequence[tuple[Any, ...]]) -> None:
        if len(columns) != 2:
            raise BadResponse("Each header must be a pair: a name and a value.")
        self.length, self.dated = None, False
        lines = []
        for given_name, given_value in zip(*columns, strict=True):
            name, value = _check_name(given_name), _to_bytes(given_value)
            if _HAS_CONTROL(value):
                raise BadResponse(
                    f"The value of the header {given_name!r} holds a line break or control character."
                )
            if self._is_sent(name.lower(), value):
                lines.append(b"%b: %b\r\n" % (name, value))
        self.lines = b"".join(lines)

    def _is_sent(self, name: bytes, value: bytes) -> bool:
        """Take note of what a header decides."""
        if name == b"content-length":
            earlier, digits = self.length, value.strip()
            if not digits.isdigit() or len(digits) > _MAX_DIGITS or earlier not in (None, int(digits)):
                raise BadResponse(f"Content-Length {value[:60]!r} is not a number, or not the only one.")
            self.length = int(digits)
            return earlier is None and self.status != 204
        if name == b"connection":
            self.closes |= b"close" in tokens(value)
        self.dated |= name == b"date"
        return name not in _ABOUT_THE_CONNECTION

    def with_lines(self, lines: bytes, length: int | None) -> "Answer":
        """A copy with other lines, which the caller has checked. They declare `length`, and keep any Date."""
        copy = Answer.__new__(Answer)
        copy.status, copy.status_text, copy.lines, copy.length = self.status, self.status_text, lines, length
        copy.dated, copy.closes = self.dated, self.closes
        return copy

    def headers(self) -> list[Header]:
        """With names in lower case."""
        split = [line.partition(b": ") for line in self.lines.split(b"\r\n")[:-1]]
        return [(name.lower(), value.strip(b" \t")) for name, _, value in split]

    def get(self, name: bytes) -> bytes | None:
        """The value for a name in lower case. Those of a repeated name are joined."""
        values = [value for each, value in self.headers() if each == name]
        return b", ".join(values) if values else None


def notice(status: int, detail: str = "", *headers: tuple[Text, Text]) -> tuple[Answer, bytes]:
    """A short answer in the server's own words, and its body."""
    text = f"{_PHRASES.get(status, status)}{': ' if detail else ''}{detail}\n"
    return Answer(status, (PLAIN_TEXT, *headers)), text.encode()


def left_after(left: int, size: int, last: bool) -> int:
    """What remains of a body of known length after the next `size` bytes. Raises BadResponse."""
    if size > left:
        raise BadResponse("The body is longer than its Content-Length.")
    if last and size < left:
        raise BadResponse(f"The body ended {left - size} bytes short of its Content-Length.")
    return left - size


def http_date(seconds: int) -> bytes:
    """As RFC 9110, 5.6.7 spells it. `strftime` would follow the app's locale."""
    year, month, day, hour, minute, second, weekday, *_ = gmtime(seconds)
    day_name, month_name = _DAYS[weekday], _MONTHS[month - 1]
    return b"%b, %02d %b %d %02d:%02d:%02d GMT" % (day_name, day, month_name, year, hour, minute, second)


_date = (0.0, 0.0, b"")  # from when, until when, and the line


def date_line() -> bytes:
    """The Date header for this moment."""
    global _date
    since, until, line = _date
    if not since <= (now := time()) < until:
        line = b"date: %b\r\n" % http_date(int(now))
        _date = (now // 1, now // 1 + 1, line)
    return line
