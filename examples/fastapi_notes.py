"""A FastAPI app with lifespan, middleware, a form, an upload, streams, a background task and a WebSocket.

prefork serve examples.fastapi_notes:app
curl localhost:8000/ -d name=Ada
curl localhost:8000/upload -F file=@README.md
curl localhost:8000/events
python -m websockets ws://localhost:8000/shout
"""

import asyncio
import hashlib
import itertools
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import BackgroundTasks, FastAPI, Form, Request, Response, UploadFile, WebSocket
from fastapi.responses import FileResponse, StreamingResponse


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, str]]:
    """Runs in each worker. This is the place to open a pool of database connections."""
    yield {"greeting": "Hello"}
    print("Goodbye from", os.getpid(), flush=True)


app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def name_the_worker(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await call_next(request)
    response.headers["X-Worker"] = str(os.getpid())
    return response


async def send_welcome(name: str) -> None:
    await asyncio.sleep(0.3)
    print(f"Welcomed {name!r}", flush=True)


@app.post("/")
async def greet(request: Request, name: Annotated[str, Form()], tasks: BackgroundTasks) -> str:
    tasks.add_task(send_welcome, name)
    return f"{request.state.greeting}, {name}"


@app.post("/upload")
def upload(file: UploadFile) -> dict[str, str | None]:
    digest = hashlib.sha256()
    while block := file.file.read(1 << 16):
        digest.update(block)
    return {"name": file.filename, "sha256": digest.hexdigest()}


@app.get("/squares.csv")
async def squares() -> StreamingResponse:
    async def rows() -> AsyncIterator[str]:
        for n in range(1000):
            yield f"{n},{n * n}\n"

    return StreamingResponse(rows(), media_type="text/csv")


@app.get("/events")
async def events() -> StreamingResponse:
    async def ticks() -> AsyncIterator[str]:
        for number in itertools.count():
            yield f"data: {number}\n\n"
            await asyncio.sleep(0.1)

    return StreamingResponse(ticks(), media_type="text/event-stream")


@app.get("/download")
async def download() -> FileResponse:
    return FileResponse(__file__, filename="fastapi_notes.py")


@app.websocket("/shout")
async def shout(socket: WebSocket) -> None:
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text.upper())
