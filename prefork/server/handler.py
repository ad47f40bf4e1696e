"""Plain handlers: a function from a `Request` to what should be sent."""

import json
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from typing import Any

from prefork.http.errors import BadResponse
from prefork.http.head import Head
from prefork.http.response import PLAIN_TEXT, Preamble, preamble_for, preambles
from prefork.server.blocking import BlockingAdapter
from prefork.server.connection import Connection
from prefork.server.faults import report
from prefork.server.messages import Request, Response
from prefork.server.spool import Body
from prefork.server.wsgi import as_bytes, stream

_JSON = (b"content-type", b"application/json")
_BINARY = (b"content-type", b"application/octet-stream")
_OK_TEXT = (200, PLAIN_TEXT)
_OK_JSON = (200, _JSON)
_OK_BINARY = (200, _BINARY)
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def render(result: object) -> tuple[Preamble, Any]:
    """The head, and the body: bytes, or something to iterate over."""
    if type(result) is str:
        return preambles[_OK_TEXT], result.encode()
    if type(result) is bytes:
        return preambles[_OK_BINARY], result
    if type(result) is dict:
        return preambles[_OK_JSON], _to_json(result).encode()
    body, status, given = (
        (result.body, result.status, result.headers) if isinstance(result, Response) else (result, 200, None)
    )
    if isinstance(body, str):
        kind, body = PLAIN_TEXT, body.encode()
    elif isinstance(body, (dict, list)):
        kind, body = _JSON, _to_json(body).encode()
    elif isinstance(body, (bytes, bytearray, memoryview)):
        kind, body = _BINARY, bytes(body)
    elif isinstance(body, Iterable | AsyncIterable) and not isinstance(body, tuple | set):
        kind = PLAIN_TEXT
    else:
        wanted = "str, bytes, a dict, a list, an iterator or a Response"
        raise BadResponse(f"A handler must return {wanted}, not {type(body).__name__}.")
    if not given:
        return preambles[(status, kind) if body != b"" else (status,)], body
    headers: list[Any] = [*(given.items() if isinstance(given, (dict, Mapping)) else given)]
    for name, _ in headers:
        if name.lower() in ("content-type", b"content-type"):
            break
    else:
        headers += [kind] * (body != b"")
    return preamble_for(status, headers), body


def encode_piece(piece: object) -> bytes:
    return piece.encode() if isinstance(piece, str) else as_bytes(piece)


def make_request(conn: Connection, head: Head, body: Body) -> Request:
    request = Request()
    request._conn, request._head, request._body = conn, head, body
    return request


class HandlerAdapter(BlockingAdapter):
    def __init__(self, handler: Callable[[Request], object]) -> None:
        self._handler = handler
        super().__init__()

    def _call(self, conn: Connection, head: Head, body: Body) -> None:
        try:
            preamble, content = render(self._handler(make_request(conn, head, body)))
            if type(content) is bytes:
                conn.respond(preamble, content)
            else:
                self._stream(conn, preamble, content)
        except BaseException as error:
            report(conn, head, error)
        finally:
            if not isinstance(body, bytes):
                body.close()

    def _stream(self, conn: Connection, preamble: Preamble, content: Iterator[object]) -> None:
        if not isinstance(content, Iterable):
            raise BadResponse("Only an async handler can answer with an async iterator.")
        try:
            stream(conn, preamble, map(encode_piece, content))
        finally:
            if close := getattr(content, "close", None):
                close()
