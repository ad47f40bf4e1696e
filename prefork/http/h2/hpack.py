"""Header compression (RFC 7541). This is the only module that knows jh2, and it uses only jh2's decoder.

Answers are encoded with the static table alone. So a connection keeps no state for them, and the size of one
answer tells nothing of the secrets in another.
"""

from typing import Any

from jh2.connection import Decoder, HPACKError, OversizedHeaderListError
from jh2.hpack.table import HeaderTable

from prefork.http.answer import Answer, date_line
from prefork.http.h2.frames import Code, ConnectionFault
from prefork.http.h2.limits import MAX_BLOCK, MAX_FIELDS
from prefork.http.memo import Memo

NO_TABLE = b"\x20"  # what a block must begin with after the client has set the size of the table
CONTINUE = b"\x08\x03100"
CONNECTION_SPECIFIC = frozenset(b"connection keep-alive proxy-connection transfer-encoding upgrade".split())

_TOO_LARGE = f"A request head is over the limit of {MAX_BLOCK >> 10}K or {MAX_FIELDS} fields."
_STATIC = {name: index for index, (name, _) in enumerate(HeaderTable.STATIC_TABLE, 1)}


class FieldDecoder:
    """It must be given every block of its connection, in order, wanted or not."""

    __slots__ = ("_decode",)

    def __init__(self) -> None:
        self._decode = Decoder(MAX_BLOCK).decode

    def decode(self, block: bytes) -> list[tuple[Any, ...]]:
        """Two tuples: the names, and the values. Raises ConnectionFault."""
        try:
            _check_shape(block)
            return [*zip(*self._decode(block, True))][:2] or [(), ()]  # noqa: B905
        except OversizedHeaderListError:
            raise ConnectionFault(Code.ENHANCE_YOUR_CALM, _TOO_LARGE) from None
        except (HPACKError, IndexError):
            raise ConnectionFault(Code.COMPRESSION_ERROR, "A header block is not valid HPACK.") from None


def _check_shape(block: bytes) -> None:
    """Step over the fields. Given a block that is cut short, jh2 panics and writes a report to standard error."""
    at, end = 0, len(block)
    while at < end and 0x20 <= block[at] < 0x40:  # Changes of the table's size may come only here.
        at = _read_long(block, at + 1)[1] if block[at] == 0x3F else at + 1
        if at > 8:
            raise HPACKError
    for _ in range(MAX_FIELDS + 1):
        if at >= end:
            if at > end:
                raise HPACKError
            return
        strings = _STRINGS[first := block[at]]
        at = _read_long(block, at + 1)[1] if first in _LONG_INDEX else at + 1
        while strings:
            if strings < 0:
                raise HPACKError
            strings -= 1
            if (size := block[at] & 0x7F) < 0x7F:
                at += size + 1
            else:
                more, at = _read_long(block, at + 1)
                at += size + more
    raise OversizedHeaderListError


def _strings_after(first: int) -> int:
    """How many strings a field has that begins with this byte; -1 if it is no field."""
    if first >= 0x80:
        return 0
    if 0x20 <= first < 0x40:
        return -1
    return 2 if first in (0x00, 0x10, 0x40) else 1


_STRINGS = [*map(_strings_after, range(256))]
_LONG_INDEX = frozenset({0x0F, 0x1F, 0x7F, 0xFF})


def _read_long(block: bytes, at: int) -> tuple[int, int]:
    """The part of an integer that did not fit in its first byte, and where it ends."""
    value = 0
    for shift in (0, 7, 14, 21):
        value |= (block[at] & 0x7F) << shift
        at += 1
        if block[at - 1] < 0x80:
            return value, at
    raise HPACKError


def _integer(value: int, largest: int) -> bytes:
    if value < largest:
        return bytes([value])
    encoded, value = [largest], value - largest
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _encode_name(spelling: bytes) -> bytes:
    """Empty for a header that HTTP/2 forbids."""
    name = spelling.lower()
    if name in CONNECTION_SPECIFIC or name == b"te":
        return b""
    return _integer(_STATIC[name], 0x0F) if name in _STATIC else b"\0" + _integer(len(name), 0x7F) + name


_names: Memo[bytes, bytes] = Memo(_encode_name, lambda name: len(name) <= 64)
_SIZES = [_integer(size, 0x7F) for size in range(256)]
_STATUSES = {status: b"\x08\x03%d" % status for status in range(200, 600)} | {200: b"\x88"}


def encode_answer(answer: Answer, size: int | None) -> bytes:
    """`size` is a Content-Length to add."""
    parts = [_STATUSES[answer.status]]
    lines = answer.lines if answer.dated else answer.lines + date_line()
    if size is not None:
        lines += b"content-length: %d\r\n" % size
    for line in lines.splitlines():
        spelling, _, value = line.partition(b":")
        if name := _names[spelling]:
            length = len(value := value.strip())
            parts += (name, _SIZES[length] if length < 256 else _integer(length, 0x7F), value)
    return b"".join(parts)
