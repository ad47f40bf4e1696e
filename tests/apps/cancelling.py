"""FastAPI routes that depend on the request having a real task of its own from its first line."""

import asyncio
import contextvars

import anyio
from fastapi import Depends, FastAPI, Request, WebSocket
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import PlainTextResponse, StreamingResponse
from sample import note

app = FastAPI()
app.add_middleware(GZipMiddleware)
user = contextvars.ContextVar("user", default=None)


@app.get("/anyio")
async def with_anyio():
    with anyio.move_on_after(0.01) as scope:
        await anyio.sleep_forever()
    return scope.cancelled_caught


@app.get("/cancelled-first")
async def cancelled_first():
    with anyio.CancelScope() as scope:
        scope.cancel()
        await anyio.sleep_forever()
    return scope.cancelled_caught


@app.get("/unused-scope")
async def unused_scope():
    with anyio.CancelScope() as scope:
        scope.cancel()
    return asyncio.current_task().cancelling() == 0


@app.get("/timeout")
async def with_timeout():
    try:
        async with asyncio.timeout(0):
            await asyncio.Event().wait()
    except TimeoutError:
        return True


@app.get("/group")
async def group():
    async def fail():
        raise LookupError

    caught = False
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(fail)
            await anyio.sleep_forever()
    except* LookupError:
        caught = True
    return caught


@app.get("/same-task")
async def same_task():
    task, token = asyncio.current_task(), user.set("ada")
    seen = await anyio.to_thread.run_sync(user.get)
    user.reset(token)
    return task is asyncio.current_task() and seen == "ada"


@app.get("/polling")
async def polling(request: Request):
    note("polling")
    while not await request.is_disconnected():
        await asyncio.sleep(0.005)
    note("polled to the end")


async def session():
    try:
        yield
    finally:
        note("session closed")


@app.get("/silent", dependencies=[Depends(session)])
async def silent():
    async def pieces():
        try:
            yield "first"
            await anyio.sleep_forever()
        finally:
            note("generator cancelled")

    return StreamingResponse(pieces(), media_type="text/event-stream")


@app.get("/large")
def large():
    return PlainTextResponse("x" * 100_000)


@app.websocket("/members")
async def members(socket: WebSocket):
    await socket.send_denial_response(PlainTextResponse("Members only", 401))
