"""Apps that report what the server told them, and apps that use the corners of WSGI and ASGI."""

import asyncio
import gzip
import io
import json
import logging
import os
import sys
from wsgiref.validate import validator

import sample
from sample import note


def handler(request):
    return {"client": request.client and request.client[0], "scheme": request.scheme, "path": request.path}


def wsgi(environ, start_response):
    seen = {name: value for name, value in environ.items() if isinstance(value, str)}
    seen |= {"client": environ["REMOTE_ADDR"] or None, "scheme": environ["wsgi.url_scheme"]}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(seen).encode()]


async def asgi(scope, receive, send):
    seen = scope | {"client": scope["client"] and scope["client"][0]}
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(seen, default=bytes.decode).encode()})


def refusing_handler(request):
    return sample.Response("Who are you?", 401)


async def refusing_async_handler(request):
    return refusing_handler(request)


def refusing_wsgi(environ, start_response):
    start_response("401 Unauthorized", [])
    return [b"Who are you?"]


async def refusing_asgi(scope, receive, send):
    await send({"type": "http.response.start", "status": 401})
    await send({"type": "http.response.body", "body": b"Who are you?"})


def corners(environ, start_response):
    text, argument = [("Content-Type", "text/plain")], environ["QUERY_STRING"]

    def late():
        start_response("201 Created", text)
        yield b""
        yield b"late"

    def recover(first):
        start_response("200 OK", text)
        yield first
        try:
            raise LookupError("midway")
        except LookupError:
            start_response("503 Sorry", text, sys.exc_info())
        yield b"recovered"

    match environ["PATH_INFO"]:
        case "/late":
            return late()
        case "/recover":
            return recover(argument.encode())
        case "/write":
            write = start_response("200 OK", text)
            write(b"one ")
            write(b"two ")
            return [b"three"]
        case "/twice":
            start_response("200 OK", text)
        case "/lines":
            start_response("200 OK", text)
            stream = environ["wsgi.input"]
            return [b"|".join([stream.read(2), stream.readline(), *stream.readlines(), stream.read(1)])]
        case "/file" | "/gzip" | "/memory":
            kinds = {"/file": lambda: io.FileIO(argument), "/gzip": lambda: gzip.GzipFile(argument)}
            file = kinds.get(environ["PATH_INFO"], lambda: io.BytesIO(b"in memory"))()
            file.read(3)
            start_response("200 OK", text)
            return environ["wsgi.file_wrapper"](file)
    start_response("200 OK", text)
    return [b"plain"]


validated = validator(corners)


async def living(scope, receive, send):
    """Its lifespan does what the variable LIFESPAN says."""
    mode = os.environ.get("LIFESPAN")
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": json.dumps(scope["state"]).encode()})
        scope["state"]["leaked"] = True
        await asyncio.sleep(0.1)
        return note("afterthought")
    await receive()
    if mode == "fails":
        return await send({"type": "lifespan.startup.failed", "message": "no database"})
    if mode == "raises":
        raise OSError("no database")
    if mode == "lacks-a-key":
        raise KeyError("no database")
    scope["state"]["pool"] = "open"
    await send({"type": "lifespan.startup.complete"})
    if mode == "dies":
        await asyncio.sleep(0)
        raise OSError("the pool broke")
    await receive()
    if mode == "fails-to-stop":
        raise OSError("the pool is stuck")
    if mode == "cancels":
        (task := asyncio.create_task(asyncio.Event().wait())).cancel()
        await task
    note("shut down")
    await send({"type": "lifespan.shutdown.complete"})


def chatty(request):
    """Logs its query's `say`, `times` times over, as an app that has set up no logging."""
    logging.getLogger("shop").warning("%s", request.query["say"] * int(request.query.get("times", 1)))
    if "raise" in request.query:
        raise ValueError(request.query["say"])
    return "said"
