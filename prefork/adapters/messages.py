"""`Request` and `Response`, for plain handlers."""

import json
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

from prefork.adapters.faults import BadRequest
from prefork.adapters.spool import Body
from prefork.http.head import Head
from prefork.net.peer import ClientCertificate, Peer

Content = str | bytes | dict[Any, Any] | list[Any] | Iterable[str | bytes] | AsyncIterable[str | bytes]


class Query(dict[str, str]):
    """The query string's parameters. Where a name repeats, it has its last value, and `getall` has them all."""

    def __init__(self, raw: str) -> None:
        self.raw = raw
        if "%" in raw or "+" in raw:
            self._pairs = parse_qsl(raw, keep_blank_values=True)
        else:  # With nothing to decode, this is the same at a quarter of the cost.
            self._pairs = [each.partition("=")[::2] for each in raw.split("&") if each]
        super().__init__(self._pairs)

    def getall(self, name: str) -> list[str]:
        return [value for key, value in self._pairs if key == name]


class Headers(Mapping[str, str]):
    """Names match in any letter case. The values of a repeated header are joined."""

    __slots__ = ("_places", "_values")

    def __init__(self, head: Head) -> None:
        self._places, self._values = head.layout.places, head.values

    def __getitem__(self, name: str) -> str:
        try:
            return self._values[self._places[name.lower().encode()]].decode("latin-1")
        except KeyError:
            raise KeyError(name) from None

    def get(self, name: str, default: Any = None) -> Any:
        place = self._places.get(name.lower().encode())
        return default if place is None else self._values[place].decode("latin-1")

    def __iter__(self) -> Iterator[str]:
        return map(bytes.decode, self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"Headers({dict(self)})"


class Request:
    """Each part is worked out when it is asked for."""

    __slots__ = ("_body", "_head", "_headers", "_peer", "_query")

    def __init__(self, head: Head, peer: Peer, body: Body) -> None:
        self._head = head
        self._peer = peer
        self._body = body
        self._query: Query | None = None
        self._headers: Headers | None = None

    @property
    def method(self) -> str:
        return self._head.method

    @property
    def path(self) -> str:
        return self._head.path()

    @property
    def query(self) -> Query:
        if self._query is None:
            self._query = Query(self._head.query.decode(errors="replace"))
        return self._query

    @property
    def headers(self) -> Headers:
        if self._headers is None:
            self._headers = Headers(self._head)
        return self._headers

    @property
    def body(self) -> bytes:
        if not isinstance(self._body, bytes):
            self._body = self._body.read()
        return self._body

    @property
    def client(self) -> tuple[str, int] | None:
        """The host and port; None on a Unix socket."""
        return self._peer.origin(self._head)[0]

    @property
    def scheme(self) -> str:
        return self._peer.origin(self._head)[1]

    @property
    def client_certificate(self) -> ClientCertificate | None:
        return self._peer.security.certificate if self._peer.security else None

    def json(self) -> Any:
        """The body, parsed. If it is not JSON, this raises a ValueError that, uncaught, becomes a 400."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"The body is not valid JSON: {error}.") from None

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.path!r}>"


class Response:
    """Text is sent as text/plain, a dict or list as JSON, and an iterator piece by piece."""

    __slots__ = ("body", "headers", "status")

    def __init__(
        self,
        body: Content = b"",
        status: int = 200,
        headers: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
    ) -> None:
        self.body = body
        self.status = status
        self.headers = headers
