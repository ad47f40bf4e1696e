"""One set of routes behind each of the four interfaces: `handler`, `async_handler`, `wsgi` and `asgi`."""

import asyncio
import contextvars
import hashlib
import itertools
import os
import signal
import sys
import time
from urllib.parse import parse_qsl

from prefork import Response

seen = contextvars.ContextVar("seen", default="nothing")


def note(text):
    os.write(1, f"NOTE {text}\n".encode())


def pieces(count, size, pause):
    try:
        for _ in range(count) if count else itertools.count():
            yield b"x" * size
            time.sleep(pause)
    finally:
        note("stream closed")


def route(path, query, body):
    """Returns a status, headers, and bytes or an iterator."""
    if "note" in query:
        note(f"{query['note']} in {os.getpid()}")
    match path:
        case "/echo":
            return 200, [], body
        case "/digest":
            return 200, [], hashlib.sha256(body).hexdigest().encode()
        case "/sleep":
            time.sleep(float(query["for"]))
        case "/gate":  # Blocks until the test writes to a named pipe.
            with open(query["fifo"], "rb") as gate:
                gate.read(1)
        case "/status":
            return int(query["code"]), [], b"a body"
        case "/header":
            return 200, [(query["name"], query["value"])], b"a body"
        case "/bytes":
            return 200, [], b"x" * int(query["size"])
        case "/stream":
            headers = [("Content-Length", query["declare"])] if "declare" in query else []
            return 200, headers, pieces(int(query["count"]), int(query["size"]), float(query.get("pause", 0)))
        case "/context":
            before = seen.get()
            seen.set("something")
            return 200, [], before.encode()
        case "/raise":
            raise RuntimeError("a secret of the app")
        case "/exit":
            sys.exit(int(query["code"]))
        case "/quit":
            os._exit(int(query["code"]))
        case "/kill":
            os.kill(os.getpid(), signal.SIGKILL)
    return 200, [], f"{os.getpid()} {query.get('id', '')}".strip().encode()


def handler(request):
    status, headers, body = route(request.path, request.query, request.body)
    return Response(body, status, headers)


async def async_handler(request):
    return handler(request)


def wsgi(environ, start_response):
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    status, headers, body = route(environ["PATH_INFO"], dict(parse_qsl(environ["QUERY_STRING"])), body)
    start_response(f"{status} Whatever", headers)
    return [body] if isinstance(body, bytes) else body


async def asgi(scope, receive, send):
    assert scope["type"] == "http"
    parts = []
    while not parts or parts[-1]["more_body"]:
        parts.append(await receive())
        if parts[-1]["type"] == "http.disconnect":
            return
    query = dict(parse_qsl(scope["query_string"].decode()))
    status, headers, body = route(scope["path"], query, b"".join(part["body"] for part in parts))
    headers = [(name.encode(), value.encode()) for name, value in headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    if not isinstance(body, bytes):
        try:
            for piece in body:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                if "pause" in query:
                    await asyncio.sleep(0)
        finally:
            body.close()
        body = b""
    await send({"type": "http.response.body", "body": body})
