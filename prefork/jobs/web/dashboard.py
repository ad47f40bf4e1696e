"""The dashboard as an ASGI app: the page, the master's status and the JSON API, all behind the guard."""

import asyncio
import base64
import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from importlib.resources import files
from typing import Any, Protocol
from urllib.parse import parse_qsl

from prefork.jobs import Queue
from prefork.jobs.codec import MAX_BYTES
from prefork.jobs.web import api
from prefork.jobs.web.call import number
from prefork.jobs.web.guard import Guard
from prefork.jobs.web.refusal import Refusal, wrong_method

Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

# Room for the largest arguments, even if the client escapes each character that is not ASCII.
MAX_BODY = 4 * MAX_BYTES

JSON = "application/json"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

# Trusted Types make the browser itself refuse to parse a string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self' 'sha256-%s'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_ALWAYS = (
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
)


class Master(Protocol):
    """What only the master knows."""

    async def status(self) -> Message: ...

    async def history(self, span: int) -> Message: ...


class Dashboard:
    """With no queue, the page shows only the server and its workers."""

    def __init__(self, queue: Queue | None, master: Master, guard: Guard) -> None:
        self._queue = queue
        self._master = master
        self._guard = guard
        self._files = {
            f"/{file.name}": (f"{_TYPES[kind]}; charset=utf-8", file.read_bytes())
            for file in files(__package__).joinpath("static").iterdir()
            if (kind := file.name.rpartition(".")[2]) in _TYPES
        }
        self._files["/"] = self._files.pop("/index.html")
        self._headers = (("content-security-policy", _policy_for(self._files["/"][1])), *_ALWAYS)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        extra: Iterable[tuple[str, str]] = ()
        try:
            status, kind, body = await self._answer(scope, receive)
        except Refusal as refusal:
            status, kind, body = _as_json(refusal.status, {"error": str(refusal)})
            extra = refusal.headers
        headers = (("content-type", kind), ("content-length", str(len(body))), *self._headers, *extra)
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": status, "headers": encoded})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: Message, receive: Receive) -> tuple[int, str, bytes]:
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        path = "/" + scope["path"].lstrip("/")  # A proxy that swaps "/prefix" for "/" doubles the slash.
        self._guard.check(method, path, dict(scope["headers"]))
        query = dict(parse_qsl(scope["query_string"].decode(errors="replace")))
        if method != "GET" and path in (*self._files, "/api/status", "/api/history"):
            raise wrong_method("GET")
        if path in self._files:
            return 200, *self._files[path]
        if path == "/api/status":
            return _as_json(
                200, {**await self._master.status(), "store": self._queue and self._queue.location}
            )
        if path == "/api/history":
            return _as_json(200, await self._master.history(number(query, "span", 300)))
        body = await _read_body(receive)
        return _as_json(*await asyncio.to_thread(api.answer, self._queue, method, path, query, body))


def _policy_for(page: bytes) -> str:
    """It lets the page's one inline script run, which has to work before any file can be found."""
    (script,) = re.findall(rb"<script>(.*?)</script>", page, re.DOTALL)
    return _POLICY % base64.b64encode(hashlib.sha256(script).digest()).decode()


def _as_json(status: int, document: Message) -> tuple[int, str, bytes]:
    return status, JSON, json.dumps(document).encode() + b"\n"


async def _read_body(receive: Receive) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Refusal(400, "The request was cut short.")
        body += message.get("body", b"")
        if len(body) > MAX_BODY:
            raise Refusal(413, f"The body is over the limit of {MAX_BODY >> 20} MiB.")
        if not message.get("more_body"):
            return bytes(body)
