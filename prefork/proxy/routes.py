"""Which route a request takes: of those that match, the one with the most exact host, and then the longest prefix.

The path goes on unchanged, and backends differ in how they read one. So a path is refused if any usual reading
could leave the route that its bytes match.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar
from urllib.parse import quote, unquote_to_bytes

from prefork.config import routes
from prefork.errors import PreforkError
from prefork.http.errors import BadMessage

T = TypeVar("T")

_HAS_ONE_READING = re.compile(rb"(?:/[^./%\\;#\x80-\xff][^/%\\;#\x80-\xff]*+)*+/?").fullmatch
_PARAMETERS = re.compile(rb"[;#?\0][^/]*").sub
_SLASHES = re.compile(rb"[/\\]+").sub
_DOT_SEGMENT = re.compile(rb"/\.\.?(?:[/;#?\0]|\Z)").search


def parse(spelled: Iterable[str]) -> list[routes.Route]:
    found: dict[tuple[str, str], routes.Route] = {}
    for text in spelled:
        try:
            route = routes.parse(text)
            if _plainest(route.prefix.encode()) != unquote_to_bytes(route.prefix):
                raise ValueError("Its prefix is not a plain path.")
            if (earlier := found.setdefault((route.host, route.prefix), route)) != route:
                raise ValueError(f"That prefix already leads to {earlier.target.name}.")
        except (ValueError, BadMessage) as error:
            raise PreforkError(f"Bad --route {text}: {error}") from None
    if not found:
        raise PreforkError("Give at least one route, as in: prefork proxy --route /api=api --route /=web")
    return [*found.values()]


def as_sent(prefix: str) -> bytes:
    return quote(prefix, "/%!$&'()*+,:@").encode()


def _plainest(path: bytes) -> bytes:
    """The path as the most forgiving backend would read it."""
    path = _SLASHES(b"/", unquote_to_bytes(unquote_to_bytes(path)))
    if _DOT_SEGMENT(path):
        raise BadMessage(400, "The path has a . or .. segment.")
    return _SLASHES(b"/", _PARAMETERS(b"", path))


def _covers(pattern: str, host: str) -> bool:
    return pattern in ("", host) or (pattern.startswith("*.") and host.endswith(pattern[1:]))


class _Table(Generic[T]):
    """The prefixes that one host can take, in the order in which they are tried. Each ends with a slash."""

    def __init__(self, host: str, by_place: Mapping[tuple[str, str], T]) -> None:
        places = sorted(
            (place for place in by_place if _covers(place[0], host)),
            key=lambda place: (place[0] != host, -len(place[0]), -place[1].count("/")),
        )
        self.as_sent = [(as_sent(place[1]) + b"/", by_place[place]) for place in places]
        self.as_read = [(unquote_to_bytes(place[1]) + b"/", by_place[place]) for place in places]


class Routes(Generic[T]):
    """`by_place` is keyed by host and prefix."""

    def __init__(self, by_place: Mapping[tuple[str, str], T]) -> None:
        self._any_host = _Table("", by_place)
        self._by_host = {host.encode(): _Table(host, by_place) for host, _ in by_place if host}
        self._wildcards = sorted((each for each in self._by_host if each[:1] == b"*"), key=len, reverse=True)

    def find(self, host: bytes, path: bytes) -> T:
        """Raises BadMessage if there is no route, or more than one reading."""
        table = self._table_for(host) if self._by_host else self._any_host
        found = _match(table.as_sent, path)
        if not _HAS_ONE_READING(path) and found != _match(table.as_read, _plainest(path)):
            raise BadMessage(400, "The path could be read as another route's.")
        if found is None:
            raise BadMessage(404, "No route matches this request.")
        return found

    def _table_for(self, host: bytes) -> _Table[T]:
        if table := self._by_host.get(host):
            return table
        host = (host if host.endswith(b"]") else host.rsplit(b":", 1)[0]).lower().removesuffix(b".")
        if table := self._by_host.get(host):
            return table
        for pattern in self._wildcards:
            if host.endswith(pattern[1:]):
                return self._by_host[pattern]
        return self._any_host


def _match(table: list[tuple[bytes, T]], path: bytes) -> T | None:
    path += b"/"
    for prefix, target in table:
        if path.startswith(prefix):
            return target
    return None
