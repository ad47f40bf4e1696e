"""One app with many kinds of answer, written as each interface would have it.

/large/N is N bytes at once, and /stream/N/SIZE is N chunks of unknown total length. Anything else is answered
with the length of the request's body. X-Request-Id is copied to the response. WebSocket messages are echoed.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import repeat
from wsgiref.types import StartResponse, WSGIEnvironment

from bench.apps import Receive, Scope, Send

_BLOCK = 2**18


@cache
def _filler(size: str) -> bytes:
    return b"x" * int(size)


def answer(path: str, received: int) -> bytes | Iterator[bytes]:
    if path.startswith("/large/"):
        return _filler(path[7:])
    if path.startswith("/stream/"):
        count, size = path[8:].split("/")
        return repeat(_filler(size), int(count))
    return b"%d" % received


def wsgi(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    received = 0
    if environ["REQUEST_METHOD"] == "POST":
        while block := environ["wsgi.input"].read(_BLOCK):
            received += len(block)
    body = answer(environ["PATH_INFO"], received)
    headers = [("Content-Type", "application/octet-stream")]
    if tag := environ.get("HTTP_X_REQUEST_ID"):
        headers.append(("X-Request-Id", tag))
    if isinstance(body, bytes):
        start_response("200 OK", [*headers, ("Content-Length", str(len(body)))])
        return [body]
    start_response("200 OK", headers)
    return body


async def asgi(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        return await _echo(receive, send) if scope["type"] == "websocket" else None
    received, more = 0, scope["method"] == "POST"
    while more:
        message = await receive()
        received, more = received + len(message.get("body", b"")), message.get("more_body")
    body = answer(scope["path"], received)
    headers = [(b"content-type", b"application/octet-stream")]
    for header in scope["headers"]:
        if header[0] == b"x-request-id":
            headers.append(header)
    if isinstance(body, bytes):
        headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if not isinstance(body, bytes):
        for chunk in body:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        body = b""
    await send({"type": "http.response.body", "body": body})


async def _echo(receive: Receive, send: Send) -> None:
    await receive()
    await send({"type": "websocket.accept"})
    while (message := await receive())["type"] == "websocket.receive":
        kind = "text" if message.get("bytes") is None else "bytes"
        await send({"type": "websocket.send", kind: message[kind]})
