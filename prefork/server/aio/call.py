"""One HTTP request as ASGI's `receive` and `send`, with back-pressure both ways."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from prefork.http.errors import BadResponse
from prefork.http.head import Head
from prefork.http.response import Preamble, preamble_for
from prefork.log import logger
from prefork.server.backlog import FileRange
from prefork.server.connection import Connection
from prefork.server.exchange import Exchange
from prefork.server.faults import ClientGone, report
from prefork.server.wsgi import as_bytes

Message = dict[str, Any]
AsgiApp = Callable[..., Awaitable[None]]

_HIGH_WATER = 1 << 18
_PAUSE = 0.001
_WRITES_PER_TURN = 16
_TIME_TO_NOTICE = 0.1


class Call(Exchange):
    # Defaults live on the class, so that a request that needs none of them pays for none.
    conn: Connection
    body: bytes | bytearray | None  # received and not yet read; None once the app has had the last of it
    more = False
    preamble: Preamble | None = None
    begun = False  # the connection has been given the preamble
    over = False  # the response has ended, or can no longer be sent
    _unheard_since = 0.0  # when the app first wrote although the response was over
    _eof = False
    _inline = True  # the app has not suspended yet
    _flush_due = False
    _writes = 0
    _written_at = math.inf
    _waiters: list[asyncio.Future[None]] | None = None

    async def run(self, app: AsgiApp, scope: Message, head: Head) -> None:
        try:
            await app(scope, self.receive, self.send)
            if self.over:
                return
            if not self._eof:
                logger.error(
                    "The app returned without finishing its response to %s %s", head.method, head.path()
                )
        except BaseException as error:
            if not (isinstance(error, asyncio.CancelledError) and (self.over or self._eof)):
                report(self.conn, head, error, not self.over)
                return self._end()
        if self.over:
            pass
        elif self._eof and not self.conn.answering:
            self.conn.close()  # The app has taken the client for gone, and it is no error to say nothing.
        else:
            self.conn.fail()
        self._end()

    def suspended(self) -> None:
        """The app's first step is over, and the request goes on."""
        self._inline = False
        if not self.over:
            self.conn.exchange = self
            self._flush()

    async def receive(self) -> Message:
        while not self.over:
            body = self.body
            if body or (body is not None and not self.more):
                self.body = b"" if self.more else None
                if len(body) >= _HIGH_WATER:
                    self.conn.set_reading(True)
                return {"type": "http.request", "body": bytes(body), "more_body": self.more}
            if self._eof:
                break
            await self._wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if kind == "http.response.body" and self.preamble:
            body = message.get("body", b"")
            if type(body) is not bytes:
                body = as_bytes(body)
            if message.get("more_body"):
                await self.write(body)
            elif self.over or self.begun:
                self.finish(body)
            else:
                self.conn.respond(self.preamble, body)
                self.over = True
                if self._waiters:
                    self._wake()
        elif kind == "http.response.start" and not self.preamble:
            self.preamble = preamble_for(message["status"], message.get("headers", ()))
            if not self._inline:
                self._flush_soon()
        elif kind == "http.response.pathsend" and self.preamble:
            self._send_path(message["path"])
        else:
            expected = "http.response.body" if self.preamble else "http.response.start"
            raise BadResponse(f"Expected the ASGI message {expected!r}, not {kind!r}.")

    async def write(self, piece: bytes) -> None:
        if self.over:
            # A well-made app hears `http.disconnect` and stops. Only one that goes on regardless gets an exception.
            await asyncio.sleep(0)
            self._unheard_since = self._unheard_since or monotonic()
            if monotonic() - self._unheard_since > _TIME_TO_NOTICE:
                raise ClientGone("The client has gone.")
            return
        now = monotonic()
        paused, self._written_at = now - self._written_at > _PAUSE, now
        self._emit(piece, last=False)
        self._writes += 1
        if paused or self._writes % _WRITES_PER_TURN == 0:
            await asyncio.sleep(0)  # A fast reader never makes the app wait, and others need the loop too.
        while self.conn.backlog and not self.over:
            await self._wait()
        self._written_at = monotonic()  # Time spent here is no pause of the app's.

    def finish(self, piece: bytes | FileRange = b"") -> None:
        if not self.over:
            self._emit(piece, last=True)

    def _send_path(self, path: str) -> None:
        if not self.over:
            fd = os.open(path, os.O_RDONLY)
            self.finish(FileRange(fd, 0, os.fstat(fd).st_size))

    def _emit(self, piece: bytes | FileRange, last: bool) -> None:
        conn = self.conn
        assert self.preamble
        if not self.begun:
            conn.start(
                self.preamble, (len(piece) if isinstance(piece, bytes) else piece.left) if last else None
            )
            self.begun = True
        conn.write(piece, last)
        if conn.head is None:
            self._end()

    def _flush_soon(self) -> None:
        if not (self._inline or self._flush_due):
            self._flush_due = True
            self.conn.reactor.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        if self.preamble and not self.over and not self.begun:
            try:
                self._emit(b"", last=False)
            except BadResponse as error:
                assert self.conn.head
                report(self.conn, self.conn.head, error)
                self.on_close()

    def _end(self) -> None:
        self.over = True
        self._wake()

    def _wait(self) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters = [*(each for each in self._waiters or () if not each.done()), waiter]
        return waiter

    def _wake(self) -> None:
        for waiter in self._waiters or ():
            if not waiter.done():
                waiter.set_result(None)
        self._waiters = None

    def on_body(self, piece: bytes, more: bool) -> None:
        self.more = more
        if not self.body:
            self.body = piece
        elif isinstance(self.body, bytes):
            self.body = bytearray(self.body) + piece
        else:
            self.body += piece
        if len(self.body) >= _HIGH_WATER:
            self.conn.set_reading(False)
        self._wake()

    def on_writable(self) -> None:
        self._wake()

    def on_eof(self) -> None:
        self._eof = True
        self._wake()

    def on_close(self) -> None:
        self._end()
