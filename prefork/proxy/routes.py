"""Which route a path takes: the longest prefix, on whole segments.

The path goes on unchanged, and backends differ in how they read one. So a path is refused if any usual reading
could leave the route that its bytes match.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar
from urllib.parse import quote, unquote_to_bytes

from prefork.errors import PreforkError
from prefork.http.errors import BadMessage
from prefork.proxy import addresses

T = TypeVar("T")

_UNUSUAL = re.compile(rb"[%\\;#\x80-\xff]|/[./]").search
_PARAMETERS = re.compile(rb"[;#?\0][^/]*").sub
_SLASHES = re.compile(rb"[/\\]+").sub
_DOT_SEGMENT = re.compile(rb"/\.\.?(?:[/;#?\0]|\Z)").search


def parse(routes: Iterable[str]) -> dict[str, str]:
    """The target of each prefix: a service's name, or addresses with commas between them."""
    targets: dict[str, str] = {}
    for route in routes:
        prefix, _, target = route.partition("=")
        try:
            if ":" in target:
                target = ",".join(addresses.checked(each.strip()) for each in target.split(","))
            elif not addresses.is_service_name(target):
                raise ValueError(f"Give a service or HOST:PORT. {addresses.NAME_RULE}")
            if _plainest(prefix.encode()) != unquote_to_bytes(prefix):
                raise ValueError("Its prefix is not a plain path.")
            if targets.setdefault(prefix, target) != target:
                raise ValueError(f"That prefix already leads to {targets[prefix]}.")
        except (ValueError, BadMessage) as error:
            raise PreforkError(f"Bad --route {prefix or '/'}={target}: {error}") from None
    if not targets:
        raise PreforkError("Give at least one route, as in: prefork proxy --route /api=api --route /=web")
    return targets


def _plainest(path: bytes) -> bytes:
    """The path as the most forgiving backend would read it."""
    path = _SLASHES(b"/", unquote_to_bytes(unquote_to_bytes(path)))
    if _DOT_SEGMENT(path):
        raise BadMessage(400, "The path has a . or .. segment.")
    return _SLASHES(b"/", _PARAMETERS(b"", path))


class Routes(Generic[T]):
    def __init__(self, by_prefix: Mapping[str, T]) -> None:
        longest_first = sorted(by_prefix.items(), key=lambda each: -each[0].count("/"))
        self._as_sent = [(quote(p, "/%!$&'()*+,:@").encode() + b"/", to) for p, to in longest_first]
        self._as_read = [(unquote_to_bytes(p) + b"/", to) for p, to in longest_first]

    def find(self, path: bytes) -> T:
        """Raises BadMessage if there is no route, or more than one reading."""
        found = _match(self._as_sent, path)
        if _UNUSUAL(path) and found is not _match(self._as_read, _plainest(path)):
            raise BadMessage(400, "The path could be read as another route's.")
        if found is None:
            raise BadMessage(404, "No route matches this path.")
        return found


def _match(table: list[tuple[bytes, T]], path: bytes) -> T | None:
    path += b"/"
    for prefix, target in table:
        if path.startswith(prefix):
            return target
    return None
