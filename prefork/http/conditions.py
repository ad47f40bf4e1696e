"""Conditional and range requests for something whose tag, date and size are known (RFC 9110, 13 and 14)."""

import re
from datetime import UTC
from email.utils import parsedate_to_datetime

from prefork.http.head import Head

_ASKING = (b"if-match", b"if-unmodified-since", b"if-none-match", b"if-modified-since", b"range")
_RANGE = re.compile(rb"(?i:bytes)=(\d{0,30})-(\d{0,30})").fullmatch


def evaluate(head: Head, etag: bytes, modified: int, size: int) -> tuple[int, range]:
    """The status to answer with, and which bytes to send."""
    if head.layout.places.keys().isdisjoint(_ASKING):
        return 200, range(size)
    if (wanted := head.get(b"if-match")) is not None:
        if {etag, b"*"}.isdisjoint(_tags(wanted)):
            return 412, range(0)
    elif (date := _date(head.get(b"if-unmodified-since"))) is not None and modified > date:
        return 412, range(0)
    if (held := head.get(b"if-none-match")) is not None:
        if not {etag, b"W/" + etag, b"*"}.isdisjoint(_tags(held)):
            return 304, range(0)
    elif (date := _date(head.get(b"if-modified-since"))) is not None and modified <= date:
        return 304, range(0)
    if head.method == "GET" and (part := head.get(b"range")):
        validator = head.get(b"if-range")
        if validator in (None, etag) or _date(validator) == modified:
            return _select(part, size)
    return 200, range(size)


def _select(wanted: bytes, size: int) -> tuple[int, range]:
    """A server may ignore a Range, and this one ignores any but a single well-formed one."""
    first, last = match.groups() if (match := _RANGE(wanted)) else (b"", b"")
    if not (size and (first or last)) or (first and last and int(last) < int(first)):
        return 200, range(size)
    if first:
        part = range(int(first), min(size, int(last) + 1) if last else size)
    else:
        part = range(max(0, size - int(last)), size)
    return (206, part) if part else (416, range(0))


def _tags(value: bytes) -> list[bytes]:
    return [tag.strip(b" \t") for tag in value.split(b",")]


def _date(value: bytes | None) -> float | None:
    if value is None:
        return None
    try:
        moment = parsedate_to_datetime(value.decode("latin-1"))
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
