"""The head of a request: its method, target and headers.

Every request has its own values, but the *names* of its headers come in a few common orders. So whatever follows
from the names alone is worked out once for each order, as a `Layout`, and a request brings only a list of values.
"""

from urllib.parse import unquote_to_bytes

from prefork.http.memo import Memo, few_names

Header = tuple[bytes, bytes]

TOKEN = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
PERCENT = ord("%")  # `PERCENT in data` is several times as quick as `b"%" in data`


class Layout:
    """Where each header is, among the values of any message that has these names in this order.

    A name that repeats is given one more place, after all the others, for its values joined.
    """

    __slots__ = ("names", "places", "repeats", "small", "spellings")

    def __init__(self, spellings: tuple[bytes, ...]) -> None:
        self.spellings = spellings
        self.small = few_names(spellings)
        self.names = [*map(bytes.lower, spellings)]
        self.places = dict(zip(self.names, range(len(spellings)), strict=True))
        self.repeats: dict[bytes, list[int]] = {}
        if len(self.places) < len(spellings):
            found: dict[bytes, list[int]] = {}
            for place, name in enumerate(self.names):
                found.setdefault(name, []).append(place)
            self.repeats = {name: places for name, places in found.items() if len(places) > 1}
            self.places.update({name: len(spellings) + extra for extra, name in enumerate(self.repeats)})

    def join_repeats(self, values: list[bytes]) -> None:
        """Fill the places of repeated names."""
        for name, places in self.repeats.items():
            values.append((b"; " if name == b"cookie" else b", ").join([values[each] for each in places]))


layouts: Memo[tuple[bytes, ...], Layout] = Memo(Layout, few_names)


def is_small(layout: Layout) -> bool:
    """For a `Memo` of something more that follows from a layout."""
    return layout.small


def tokens(value: bytes | None) -> list[bytes]:
    """The items of a comma-separated header, in lower case."""
    return [token.strip(b" \t") for token in value.lower().split(b",")] if value else []


class Fields:
    """The headers of a message that has been received. Whoever makes one has checked their syntax."""

    __slots__ = ("layout", "values")

    def __init__(self, layout: Layout, values: list[bytes]) -> None:
        self.layout = layout
        self.values = values

    def get(self, name: bytes) -> bytes | None:
        """The value for a name in lower case. Those of a repeated name are joined."""
        place = self.layout.places.get(name)
        return None if place is None else self.values[place]

    def headers(self) -> list[Header]:
        """A new list of them all, as they came, but with names in lower case."""
        return [*zip(self.layout.names, self.values)]  # noqa: B905  # The joined values are left over.


class Head(Fields):
    """It is never changed once it has been handed to an app."""

    __slots__ = ("length", "line", "method", "query", "raw_path", "target", "version")

    def __init__(
        self,
        line: bytes,
        method: str,
        target: bytes,
        raw_path: bytes,
        query: bytes,
        version: str,
        layout: Layout,
        values: list[bytes],
        length: int | None = 0,
    ) -> None:
        self.line = line  # the method, target and version, for logs
        self.method = method
        self.target = target  # the path and query, as they came
        self.raw_path = raw_path
        self.query = query
        self.version = version  # as ASGI spells it: "1.0", "1.1" or "2"
        self.layout = layout
        self.values = values
        self.length = length  # of the body; None if only its end will tell

    def path(self, encoding: str = "utf-8") -> str:
        raw = self.raw_path
        if PERCENT in raw:
            try:  # Spelled as Python's own escapes, it is decoded in C, several times as fast.
                escaped = raw.replace(b"\\", b"%5c").replace(b"%", b"\\x")
                raw = escaped.decode("unicode_escape").encode("latin-1")
            except UnicodeError:
                raw = unquote_to_bytes(raw)
        return raw.decode(encoding, "replace")

    @property
    def wants_websocket(self) -> bool:
        """This is the only change of protocol that is ever made. A request for any other is an ordinary one."""
        return (
            (self.get(b"upgrade") or b"").lower() == b"websocket"
            and b"upgrade" in tokens(self.get(b"connection"))
            and self.version != "1.0"
            and self.length == 0
        )
