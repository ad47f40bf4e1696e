"""Header lines, from bytes.

`_parse_by_line` says what is valid. llhttp is a short cut for the usual case, in which no name repeats: its
callback is a dictionary's own method, so no Python runs for each header.
"""

import re
from types import SimpleNamespace

from httptools import HttpParserError, HttpResponseParser

from prefork.http.errors import BadMessage
from prefork.http.head import TOKEN, Fields, Layout, layouts, tokens

_LINE = re.compile(rb"(%b):([\t -~\x80-\xff]*)" % TOKEN).fullmatch
# Behind this status line llhttp expects no body, whatever the headers say, and is then ready for more.
_BODYLESS_START = b"HTTP/1.1 100 \r\n"
_LINE_FEED = ord("\n")
_MAX_DIGITS = 20


class FieldParser:
    """Each thread needs its own. It remembers nothing from one call to the next."""

    def __init__(self) -> None:
        self._found: dict[bytes, bytes] = {}
        self._start_afresh()

    def _start_afresh(self) -> None:
        parser = HttpResponseParser(SimpleNamespace(on_header=self._found.setdefault))
        parser.set_dangerous_leniencies(lenient_keep_alive=True)  # or it would stop at "Connection: close"
        self._feed = parser.feed_data

    def parse(self, block: bytes) -> tuple[Layout, list[bytes]]:
        """`block` is the header lines and the blank line after them. Raises BadMessage."""
        found = self._found
        try:
            self._feed(_BODYLESS_START + block)
            if len(found) + 1 == block.count(_LINE_FEED):
                layout, values = layouts[tuple(found)], [*map(bytes.rstrip, found.values())]
                if layout.repeats:  # in different letter cases
                    layout.join_repeats(values)
                return layout, values
        except HttpParserError:
            pass
        finally:
            found.clear()
        self._start_afresh()
        return _parse_by_line(block)


def _parse_by_line(block: bytes) -> tuple[Layout, list[bytes]]:
    names, values = [], []
    for line in block.split(b"\r\n")[:-2]:
        if not (match := _LINE(line)):
            raise BadMessage(400, f"The header line {line[:40].partition(b':')[0]!r} is malformed.")
        names.append(match[1])
        values.append(match[2].strip(b" \t"))
    layout = layouts[tuple(names)]
    layout.join_repeats(values)
    return layout, values


def body_length(fields: Fields) -> int | None:
    """What the headers declare: 0 if nothing, and None for a chunked body. Raises BadMessage."""
    digits = fields.get(b"content-length")
    if (coding := fields.get(b"transfer-encoding")) is not None:
        codings = tokens(coding)
        if codings[-1:] != [b"chunked"] or digits is not None:
            raise BadMessage(400, "The length of the body is ambiguous.")
        if len(codings) > 1:
            raise BadMessage(501, "The only transfer coding understood is chunked.")
        return None
    if digits is None:
        return 0
    if not digits.isdigit() or len(digits) > _MAX_DIGITS:
        raise BadMessage(400, "Content-Length is not a number.")
    return int(digits)


def keeps_alive(fields: Fields, version: str) -> bool:
    """Whether the sender of these headers means to use the connection again."""
    value = fields.get(b"connection")
    if value == b"keep-alive":
        return True
    options = tokens(value)
    return b"close" not in options and (version == "1.1" or b"keep-alive" in options)
