"""The apps that are measured. Every server runs the same code, and this package imports none of them."""

from collections.abc import Awaitable, Callable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
ASGIApplication = Callable[[Scope, Receive, Send], Awaitable[None]]

NO_ID = "0" * 32
PADDING = {f"{step:02x}": " " * (4 * step) for step in range(256)}
"""Up to 1 KB, by the first two digits of a request's id, so that answers differ in length."""


def item(number: int, tag: str, client: object, order: object) -> dict[str, object]:
    """What each framework answers, as JSON, to the request whose id is `tag`."""
    return {"id": number, "client": client, "order": order, "tags": ["a", "b"], "text": PADDING[tag[:2]]}


def marks(tag: str) -> dict[str, str]:
    return {"ETag": f'"{tag[:16]}"', "X-Request-Id": tag}


def as_wsgi(answer: Callable[[str, bytes], bytes]) -> WSGIApplication:
    """Serve a function from a path and a request body to a response body."""

    def wsgi(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        body = answer(
            environ["PATH_INFO"], environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        )
        start_response("200 OK", [("Content-Type", "text/plain"), ("Content-Length", str(len(body)))])
        return [body]

    return wsgi


def as_asgi(answer: Callable[[str, bytes], bytes]) -> ASGIApplication:
    """The same for ASGI. The function runs on the event loop, and holds it meanwhile."""

    async def asgi(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await respond(send, answer(scope["path"], await read_body(receive)))

    return asgi


async def read_body(receive: Receive) -> bytes:
    pieces = []
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ConnectionResetError("The client left before its body had arrived.")
        pieces.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(pieces)


async def respond(send: Send, body: bytes) -> None:
    headers = [(b"content-type", b"text/plain"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
