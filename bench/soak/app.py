"""The app under the soak. It writes each request and job that it begins in a ledger that all processes share.

POST /KIND/NUMBER is answered with "NUMBER CHECKSUM JOB RELEASE PID", after padding for some kinds.
"""

import asyncio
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
PAUSES = {"brief": 0.001, "slow": 0.03, "await": 0.02}
PADDING = {"large": 4, "stream": 1}

queue = Queue(f"sqlite:///{DIRECTORY}/jobs.db", keep_at_most=10**9)
_ledger = os.open(DIRECTORY / "ledger", os.O_WRONLY | os.O_APPEND)


def _begin(what: str, number: object) -> None:
    os.write(_ledger, f"{what} {number} {os.getpid()}\n".encode())


@queue.task(attempts=100, backoff=0)
def double(number: int) -> int:
    _begin("job", number)
    time.sleep(0.05 if number % 5 == 0 else 0)
    return number * 2


def _answer(path: str, body: bytes) -> Iterator[bytes]:
    kind, _, number = path[1:].partition("/")
    if number.isdecimal():
        _begin("request", number)
    yield from [b" " * 2**16] * PADDING.get(kind, 0)
    job = double.enqueue(int(number)).id if kind == "job" else "-"
    yield f"{number} {zlib.crc32(body)} {job} {RELEASE} {os.getpid()}".encode()


def _pause(path: str) -> float:
    return PAUSES.get(path.split("/")[1], 0)


def wsgi(environ: WSGIEnvironment, start_response: StartResponse) -> Iterator[bytes] | list[bytes]:
    path = environ["PATH_INFO"]
    pieces = list(_answer(path, environ["wsgi.input"].read()))
    if pause := _pause(path):
        time.sleep(pause)
    start_response("200 OK", [])
    return iter(pieces) if path.startswith("/stream") else [b"".join(pieces)]


async def asgi(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        for step in ("startup", "shutdown"):
            await receive()
            outcome = "failed" if RELEASE.startswith("lifespan") else "complete"
            await send({"type": f"lifespan.{step}.{outcome}", "message": "bad release"})
        return
    path = scope["path"]
    try:
        pieces = list(_answer(path, await read_body(receive)))
    except ConnectionResetError:
        return
    if path.startswith("/await"):
        await asyncio.sleep(_pause(path))
    elif pause := _pause(path):
        time.sleep(pause)
    await send({"type": "http.response.start", "status": 200, "headers": []})
    *earlier, last = pieces if path.startswith("/stream") else [b"".join(pieces)]
    for piece in earlier:
        await send({"type": "http.response.body", "body": piece, "more_body": True})
    await send({"type": "http.response.body", "body": last})
