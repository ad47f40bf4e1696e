"""The least that each interface can do."""

from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from bench.apps import Receive, Scope, Send

BODY = b"Hello, world!"


def wsgi(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    start_response("200 OK", [("Content-Type", "text/plain"), ("Content-Length", "13")])
    return [BODY]


async def asgi(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http":
        headers = [(b"content-type", b"text/plain"), (b"content-length", b"13")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": BODY})


async def rsgi(scope: object, protocol: Any) -> None:
    """granian's own interface, which is its counterpart of a handler."""
    protocol.write_bytes(200, [("content-type", "text/plain")], BODY)


def handler(request: object) -> str:
    return "Hello, world!"


async def async_handler(request: object) -> str:
    return "Hello, world!"
