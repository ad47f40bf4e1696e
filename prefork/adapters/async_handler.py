"""Handlers that are `async def`."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

from prefork.adapters import messages
from prefork.adapters.call import Call
from prefork.adapters.faults import report
from prefork.adapters.handler import encode_piece, render
from prefork.adapters.spool import Body, Spool
from prefork.adapters.tasks import Tasks
from prefork.http.answer import Answer
from prefork.net.space import Space
from prefork.server.request import Request


class AsyncHandlerAdapter:
    def __init__(
        self, handler: Callable[[messages.Request], Awaitable[object]], space: Space, tasks: Tasks
    ) -> None:
        self._handler = handler
        self._space = space
        self._tasks = tasks

    def serve(self, request: Request) -> None:
        if request.more:
            Spool(request, self._space, lambda _, body: self._tasks.start(self._call(request, body)))
        else:
            self._tasks.start(self._call(request, request.body))

    async def _call(self, request: Request, body: Body) -> None:
        try:
            answer, content = render(await self._handler(messages.Request(request.head, request.peer, body)))
            if type(content) is bytes:
                request.respond(answer, content)
            else:
                await _stream(request, answer, content)
        except BaseException as error:
            # The server cancels only requests that have no client.
            if not (isinstance(error, asyncio.CancelledError) and request.over):
                report(request, error)
        finally:
            if not isinstance(body, bytes):
                body.close()


async def _stream(request: Request, answer: Answer, content: Any) -> None:
    call = Call(request, answer)
    request.exchange = call
    asyncio.get_running_loop().call_soon(call.on_suspended)
    try:
        async for piece in content if isinstance(content, AsyncIterable) else _as_async(content):
            await call.write(encode_piece(piece))
            if request.over:
                break
        await call.send({"type": "http.response.body"})
    finally:
        if hasattr(content, "aclose"):
            await content.aclose()
        elif hasattr(content, "close"):
            content.close()


async def _as_async(pieces: Iterable[object]) -> AsyncIterator[object]:
    for piece in pieces:
        yield piece
