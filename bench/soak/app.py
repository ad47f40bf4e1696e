"""The app under the soak. It writes each request and job that it begins in a ledger that all processes share.

/KIND/NUMBER is answered with "NUMBER CHECKSUM JOB RELEASE PID", after padding for some kinds. The checksum is
that of the request's id and body.
"""

import asyncio
import ctypes
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment

from bench.apps import Receive, Scope, Send, read_body
from prefork.jobs import Queue

DIRECTORY = Path(os.environ["SOAK_DIRECTORY"])
RELEASE = Path.cwd().name
# By kind: seconds that an async app awaits, seconds that any app then blocks, and pieces of padding.
AWAITS = {"await": 0.02, "burst": 0.1}
BLOCKS = {"brief": 0.001, "slow": 0.03, "burst": 0.04, "long": 3}
PADDING = {"large": 4, "stream": 1, "export": 768}
STREAMED = ("stream", "export")
_GRIP_MICROSECONDS = 2_000_000

queue = Queue(f"sqlite:///{DIRECTORY}/jobs.db", keep_at_most=10**9)
_ledger = os.open(DIRECTORY / "ledger", os.O_WRONLY | os.O_APPEND)


def _begin(what: str, number: object) -> None:
    os.write(_ledger, f"{what} {number} {os.getpid()}\n".encode())


@queue.task(attempts=100, backoff=0)
def double(number: int) -> int:
    _begin("job", number)
    time.sleep(0.05 if number % 5 == 0 else 0)
    return number * 2


def _answer(kind: str, number: str, checked: bytes) -> list[bytes]:
    if number.isdecimal() and kind != "items":  # which is only the check that the server is up
        _begin("request", number)
    if kind == "raise":
        raise RuntimeError("on purpose" + "#" * 2**16)
    if kind == "grip":
        (DIRECTORY / "gripped").touch()
        ctypes.PyDLL(None).usleep(_GRIP_MICROSECONDS)  # PyDLL keeps the GIL
    job = double.enqueue(int(number)).id if kind == "job" else "-"
    pieces = [b" " * 2**16] * PADDING.get(kind, 0)
    pieces.append(f"{number} {zlib.crc32(checked)} {job} {RELEASE} {os.getpid()}".encode())
    return pieces if kind in STREAMED else [b"".join(pieces)]


def wsgi(environ: WSGIEnvironment, start_response: StartResponse) -> Iterator[bytes] | list[bytes]:
    kind, _, number = environ["PATH_INFO"][1:].partition("/")
    pieces = _answer(
        kind, number, environ.get("HTTP_X_REQUEST_ID", "").encode() + environ["wsgi.input"].read()
    )
    if pause := BLOCKS.get(kind) or AWAITS.get(kind):
        time.sleep(pause)
    start_response("200 OK", [])
    return iter(pieces) if kind in STREAMED else pieces


async def asgi(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        for step in ("startup", "shutdown"):
            await receive()
            outcome = "failed" if RELEASE.startswith("lifespan") else "complete"
            await send({"type": f"lifespan.{step}.{outcome}", "message": "bad release"})
        return
    kind, _, number = scope["path"][1:].partition("/")
    try:
        body = await read_body(receive)
    except ConnectionResetError:
        return
    *earlier, last = _answer(kind, number, dict(scope["headers"]).get(b"x-request-id", b"") + body)
    if kind in AWAITS:
        await asyncio.sleep(AWAITS[kind])
    if kind in BLOCKS:
        time.sleep(BLOCKS[kind])
    await send({"type": "http.response.start", "status": 200, "headers": []})
    for piece in earlier:
        await send({"type": "http.response.body", "body": piece, "more_body": True})
    await send({"type": "http.response.body", "body": last})
