"""Content codings (RFC 9110, 8.4 and 12.5.3): which ones a client takes, and which types gain from one."""

import re
from collections.abc import Iterable

VARY = b"vary: accept-encoding\r\n"

_CHOICE = re.compile(rb"\s*(?:x-)?([\w*-]+)\s*(?:;\s*q\s*=\s*([01](?:\.\d*)?|\.\d+)\s*)?").fullmatch
_MOST_CHOICES = 32
_COMPRESSIBLE = re.compile(
    rb"""(?: text/[^;\s]+
           | [^;\s]+\+(?:json|xml|yaml)
           | application/(?:x-)?(?:json|jsonl|ndjson|json-seq|javascript|ecmascript|xml|yaml|toml|wasm|graphql|sql)
           | font/[ot]tf | image/(?:bmp|x-icon|vnd\.microsoft\.icon) | application/vnd\.ms-fontobject
         )\s*(?:;|\Z)""",
    re.VERBOSE | re.IGNORECASE,
).match


def is_compressible(content_type: bytes) -> bool:
    return _COMPRESSIBLE(content_type) is not None


def accepted(accept_encoding: bytes | None, offered: Iterable[bytes]) -> list[bytes]:
    """Those that the client likes no less than none at all, best first. In a tie, the order is that of `offered`."""
    if not accept_encoding:
        return []
    value = accept_encoding.lower()
    if b";" not in value and b"*" not in value and b"x-" not in value:
        named = value.replace(b",", b" ").split()
        return [each for each in offered if each in named]
    choices = filter(None, map(_CHOICE, value.split(b",", _MOST_CHOICES)))
    qualities = {choice[1]: float(choice[2] or 1) for choice in choices}
    others = qualities.get(b"*", 0)
    least = qualities.get(b"identity", others)
    rated = {each: qualities.get(each, others) for each in offered}
    liked = [each for each, quality in rated.items() if quality and quality >= least]
    return sorted(liked, key=lambda each: -rated[each])
