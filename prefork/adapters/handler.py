"""Plain handlers: a function from a `Request` to what should be sent."""

import json
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import Any

from prefork.adapters import messages
from prefork.adapters.blocking import BlockingAdapter, Responder, as_bytes
from prefork.adapters.faults import report
from prefork.adapters.spool import Body
from prefork.http.answer import Answer
from prefork.http.errors import BadResponse
from prefork.net.space import Space
from prefork.server.request import Request

_TEXT = ("content-type", "text/plain; charset=utf-8")
_JSON = ("content-type", "application/json")
_BINARY = ("content-type", "application/octet-stream")
_OK_TEXT, _OK_JSON, _OK_BINARY = (Answer(200, [kind]) for kind in (_TEXT, _JSON, _BINARY))
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def render(result: object) -> tuple[Answer, Any]:
    """The head, and the body: bytes, or something to iterate over."""
    if isinstance(result, messages.Response):
        return _render_any(result.body, result.status, result.headers)
    if type(result) is str:
        return _OK_TEXT, result.encode()
    if type(result) is bytes:
        return _OK_BINARY, result
    if type(result) is dict:
        return _OK_JSON, _to_json(result).encode()
    return _render_any(result, 200, None)


def _render_any(body: object, status: int, given: Any) -> tuple[Answer, Any]:
    if isinstance(body, str):
        kind, body = _TEXT, body.encode()
    elif isinstance(body, (dict, list)):
        kind, body = _JSON, _to_json(body).encode()
    elif isinstance(body, (bytes, bytearray, memoryview)):
        kind, body = _BINARY, bytes(body)
    elif isinstance(body, Iterable | AsyncIterable) and not isinstance(body, tuple | set):
        kind = _TEXT
    else:
        wanted = "str, bytes, a dict, a list, an iterator or a Response"
        raise BadResponse(f"A handler must return {wanted}, not {type(body).__name__}.")
    headers = [*(given.items() if isinstance(given, (dict, Mapping)) else given or ())]
    for name, _ in headers:
        if len(name) == 12 and name.lower() in ("content-type", b"content-type"):
            break
    else:
        if body != b"":
            headers.append(kind)
    return Answer(status, headers), body


def encode_piece(piece: object) -> bytes:
    return piece.encode() if isinstance(piece, str) else as_bytes(piece)


class HandlerAdapter(BlockingAdapter):
    def __init__(self, handler: Callable[[messages.Request], object], space: Space) -> None:
        super().__init__(space)
        self._handler = handler

    def call(self, request: Request, body: Body) -> None:
        try:
            answer, content = render(self._handler(messages.Request(request.head, request.peer, body)))
            if type(content) is bytes:
                request.respond(answer, content)
            else:
                _stream(request, answer, content)
        except BaseException as error:
            report(request, error)
        finally:
            if not isinstance(body, bytes):
                body.close()


def _stream(request: Request, answer: Answer, content: object) -> None:
    if not isinstance(content, Iterable):
        raise BadResponse("Only an async handler can answer with an async iterator.")
    try:
        Responder(request, answer).write_all(map(encode_piece, content))
    finally:
        if close := getattr(content, "close", None):
            close()
