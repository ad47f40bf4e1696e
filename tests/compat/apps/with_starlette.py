"""Starlette behind each of its middleware, with sse-starlette and brotli-asgi."""

import asyncio
import hashlib
import itertools
from contextlib import asynccontextmanager
from pathlib import Path

from brotli_asgi import BrotliMiddleware
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles


@asynccontextmanager
async def lifespan(app):
    yield {"pool": "open"}
    print("pool closed")


async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-stamp"] = request.state.pool
    return response


def visits(request):
    request.session["visits"] = request.session.get("visits", 0) + 1
    return JSONResponse(request.session["visits"], background=BackgroundTask(print, "visit noted"))


async def upload(request):
    async with request.form() as form:
        return JSONResponse(hashlib.sha256(await form["file"].read()).hexdigest())


async def where(request):
    return JSONResponse([str(request.url), request.client.host, request.path_params["rest"]])


async def events(request):
    async def count():
        try:
            for number in itertools.islice(itertools.count(), int(request.query_params["count"])):
                yield {"id": str(number), "data": "tick"}
                await asyncio.sleep(float(request.query_params["pause"]))
        finally:
            print("stream over after", request.query_params["pause"])

    return EventSourceResponse(count(), ping=0.05)


Path("files").mkdir(exist_ok=True)
files = StaticFiles(directory="files")
app = Starlette(
    lifespan=lifespan,
    routes=[
        Route("/visits", visits),
        Route("/upload", upload, methods=["POST"]),
        Route("/where/{rest:path}", where),
        Route("/events", events),
        Mount("/gzip", GZipMiddleware(files)),
        Mount("/br", BrotliMiddleware(files)),
    ],
    middleware=[
        Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1"]),
        Middleware(CORSMiddleware, allow_origins=["http://shop.test"], allow_methods=["*"]),
        Middleware(SessionMiddleware, secret_key="test"),
        Middleware(BaseHTTPMiddleware, dispatch=stamp),
    ],
)
