"""Handlers that are `async def`."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any

from prefork.http.head import Head
from prefork.http.response import Preamble
from prefork.server.aio.call import Call
from prefork.server.aio.tasks import Tasks
from prefork.server.connection import Connection
from prefork.server.faults import report
from prefork.server.handler import encode_piece, make_request, render
from prefork.server.messages import Request
from prefork.server.spool import Body, Spool


class AsyncHandlerAdapter:
    def __init__(self, handler: Callable[[Request], Awaitable[object]], runner: Tasks) -> None:
        self._handler = handler
        self._run = runner.start

    def serve(self, conn: Connection, head: Head, body: Body, more: bool) -> None:
        if more:
            assert isinstance(body, bytes)
            Spool(conn, head, body, self.serve)
        else:
            self._run(self._call(conn, head, body))

    async def _call(self, conn: Connection, head: Head, body: Body) -> None:
        try:
            preamble, content = render(await self._handler(make_request(conn, head, body)))
            if type(content) is bytes:
                conn.respond(preamble, content)
            else:
                await _stream(conn, head, preamble, content)
        except asyncio.CancelledError as error:
            if not conn.closed:  # The server cancels only requests that have no client.
                report(conn, head, error)
        except BaseException as error:
            report(conn, head, error)
        finally:
            if not isinstance(body, bytes):
                body.close()


async def _stream(conn: Connection, head: Head, preamble: Preamble, content: Any) -> None:
    call = Call()
    call.conn, call.body = conn, None
    if conn.closed:
        call.on_close()
    call.suspended()
    call.preamble = preamble

    async def pump(*_asgi: object) -> None:
        try:
            if isinstance(content, AsyncIterable):
                async for piece in content:
                    await call.write(encode_piece(piece))
                    if call.over:
                        break
            else:
                for piece in content:
                    await call.write(encode_piece(piece))
                    if call.over:
                        break
            call.finish()
        finally:
            if hasattr(content, "aclose"):
                await content.aclose()
            elif hasattr(content, "close"):
                content.close()

    await call.run(pump, {}, head)
