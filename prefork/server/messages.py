"""`Request` and `Response`, for plain handlers."""

import json
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from prefork.http.head import Head
from prefork.server.faults import BadRequest
from prefork.server.origin import origin

if TYPE_CHECKING:
    from prefork.server.connection import Connection
    from prefork.server.spool import Body

Content = str | bytes | dict[Any, Any] | list[Any] | Iterable[str | bytes] | AsyncIterable[str | bytes]


class Query(dict[str, str]):
    """The query string's parameters. Where a name repeats, it has its last value, and `getall` has them all."""

    def __init__(self, raw: str) -> None:
        self.raw = raw
        self._pairs = parse_qsl(raw, keep_blank_values=True)
        super().__init__(self._pairs)

    def getall(self, name: str) -> list[str]:
        return [value for key, value in self._pairs if key == name]


class Headers(Mapping[str, str]):
    """Names match in any letter case. The values of a repeated header are joined."""

    def __init__(self, by_name: dict[bytes, bytes]) -> None:
        self._by_name = by_name

    def __getitem__(self, name: str) -> str:
        try:
            return self._by_name[name.lower().encode()].decode("latin-1")
        except KeyError:
            raise KeyError(name) from None

    def get(self, name: str, default: Any = None) -> Any:
        value = self._by_name.get(name.lower().encode())
        return default if value is None else value.decode("latin-1")

    def __iter__(self) -> Iterator[str]:
        return map(bytes.decode, self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return f"Headers({dict(self)})"


class Request:
    """Each part is worked out when it is asked for."""

    __slots__ = ("_body", "_conn", "_head", "_query")
    _body: "Body"
    _conn: "Connection"
    _head: Head
    _query: Query

    @property
    def method(self) -> str:
        return self._head.method

    @property
    def path(self) -> str:
        return self._head.path()

    @property
    def query(self) -> Query:
        if not hasattr(self, "_query"):
            self._query = Query(self._head.query.decode(errors="replace"))
        return self._query

    @property
    def headers(self) -> Headers:
        return Headers(self._head.fields.by_name)

    @property
    def body(self) -> bytes:
        if not isinstance(self._body, bytes):
            self._body = self._body.read()
        return self._body

    @property
    def client(self) -> tuple[str, int] | None:
        """The host and port; None on a Unix socket."""
        return origin(self._conn, self._head.fields)[0]

    @property
    def scheme(self) -> str:
        return origin(self._conn, self._head.fields)[1]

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
