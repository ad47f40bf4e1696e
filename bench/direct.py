"""What an app costs with no server: the part of a request's CPU time that no server can save."""

import io
import pkgutil
import time
from typing import Any
from wsgiref.util import setup_testing_defaults

import httptools
import uvloop

from bench.processes import SERVER_CPU, BenchError, running_on

_SECONDS = 0.1
_BATCH = 20
_BATCHES = 5


class _Parsed:
    def __init__(self, request: bytes) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self.body = b""
        parser = httptools.HttpRequestParser(self)
        parser.feed_data(request)
        self.method = parser.get_method().decode()

    def on_url(self, url: bytes) -> None:
        self.path, _, self.query = url.decode().partition("?")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))

    def on_body(self, body: bytes) -> None:
        self.body += body


def _expect_ok(status: object, *_: object) -> None:
    if status not in (200, "200 OK"):
        raise BenchError(f"Called directly, the app answered {status}.")


def _wsgi(app: Any, request: _Parsed) -> Any:
    environ: dict[str, Any] = {
        "HTTP_" + name.decode().upper().replace("-", "_"): value.decode() for name, value in request.headers
    }
    environ |= {"REQUEST_METHOD": request.method, "PATH_INFO": request.path, "QUERY_STRING": request.query}
    environ["SCRIPT_NAME"] = ""
    setup_testing_defaults(environ)

    async def batch() -> float:
        environs = [environ | {"wsgi.input": io.BytesIO(request.body)} for _ in range(_BATCH)]
        began = time.perf_counter()
        for each in environs:
            for _ in (body := app(each, _expect_ok)):
                pass
            if hasattr(body, "close"):
                body.close()
        return time.perf_counter() - began

    return batch


def _asgi(app: Any, request: _Parsed) -> Any:
    scope = {"type": "http", "asgi": {"version": "3.0", "spec_version": "2.4"}, "http_version": "1.1"}
    scope |= {"method": request.method, "path": request.path, "scheme": "http", "root_path": ""}
    message = {"type": "http.request", "body": request.body}

    async def receive() -> object:
        return message

    async def send(message: dict[str, Any]) -> None:
        if "status" in message:
            _expect_ok(message["status"])

    async def batch() -> float:
        scopes = [
            scope | {"headers": request.headers, "query_string": request.query.encode()}
            for _ in range(_BATCH)
        ]
        began = time.perf_counter()
        for each in scopes:
            await app(each, receive, send)
        return time.perf_counter() - began

    return batch


def cost(app: str, request: bytes) -> float:
    """Microseconds for one call of MODULE:wsgi or MODULE:asgi. A handler is counted as free."""
    caller = {"wsgi": _wsgi, "asgi": _asgi}.get(app.rpartition(":")[2])
    if caller is None:
        return 0
    batch = caller(pkgutil.resolve_name(app), _Parsed(request))

    async def median_batch() -> float:
        times, until = [await batch()], time.perf_counter() + _SECONDS
        while len(times) < _BATCHES or time.perf_counter() < until:
            times.append(await batch())
        return float(sorted(times)[len(times) // 2])

    with running_on(SERVER_CPU):
        return uvloop.run(median_batch()) / _BATCH * 1e6
