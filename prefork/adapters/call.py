"""One HTTP request as ASGI's `receive` and `send`, with back-pressure both ways.

Each piece of a body is handed to the kernel before `send` returns, since the app may block next. A head alone is
of use to a client only if the body will be long in coming, so it goes with the first piece, or when the app next
awaits, as ASGI allows. The head of an event stream goes at once.
"""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from prefork.adapters.blocking import as_bytes
from prefork.adapters.faults import ClientGone, report
from prefork.http.answer import Answer
from prefork.http.errors import BadResponse
from prefork.log import logger
from prefork.server.request import Exchange, Request

Message = dict[str, Any]
AsgiApp = Callable[..., Awaitable[None]]

HIGH_WATER = 1 << 18  # bytes that may wait for the app before its client is made to wait

_TURN = 0.001  # how long an app may write before others get the loop
_TIME_TO_NOTICE = 0.1


class Waiters(list[asyncio.Future[None]]):
    """Tasks that wait for something to change, and then look for themselves."""

    __slots__ = ()

    def wait(self) -> asyncio.Future[None]:
        if self:  # Those that were cancelled must not pile up.
            self[:] = [each for each in self if not each.done()]
        self.append(waiter := asyncio.get_running_loop().create_future())
        return waiter

    def wake(self) -> bool:
        """True if anyone was waiting."""
        woken = False
        for waiter in self:
            if not waiter.done():
                waiter.set_result(None)
                woken = True
        self.clear()
        return woken


class Call(Exchange):
    # Most requests never change these, so the class holds their first values.
    _started = False  # the request has been given the answer
    _suspended = False  # the app has awaited something
    _eof = False
    _turn_began = 0.0
    _unheard_since = 0.0  # when the app first wrote although the request was over
    _waiters: Waiters | None = None

    def __init__(self, request: Request, answer: Answer | None = None) -> None:
        self._request = request
        self._answer = answer
        self._unread: bytes | bytearray | None = request.body  # None once the app has had it all
        self._more = request.more

    async def run(self, app: AsgiApp, scope: Message) -> None:
        request = self._request
        try:
            await app(scope, self.receive, self.send)
            if request.over:
                return
            if not self._eof:
                head = request.head
                logger.error(
                    "The app returned without finishing its response to %s %s", head.method, head.path()
                )
        except BaseException as error:
            if not (isinstance(error, asyncio.CancelledError) and (request.over or self._eof)):
                report(request, error)
        if self._eof and not request.answering:
            request.abort()  # The app has taken the client for gone, and it is no error to say nothing.
        request.fail()
        self._wake()

    def on_suspended(self) -> None:
        """The app's first step is over, and it goes on."""
        self._suspended = True
        if not self._request.over:
            self._request.exchange = self
            self._send_head()

    # The app's side

    async def receive(self) -> Message:
        while not self._request.over:
            body = self._unread
            if body or (body is not None and not self._more):
                self._unread = b"" if self._more else None
                if len(body) >= HIGH_WATER:
                    self._request.set_reading(True)
                return {"type": "http.request", "body": bytes(body), "more_body": self._more}
            if self._eof:
                break
            await self._wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        kind, answer = message["type"], self._answer
        if kind == "http.response.body" and answer is not None:
            body = message.get("body", b"")
            if type(body) is not bytes:
                body = as_bytes(body)
            if message.get("more_body"):
                return await self.write(body)
            if self._started:
                self._request.write(body, last=True)
            else:
                self._request.respond(answer, body)
            if self._waiters:  # `_wake`, less the call
                self._waiters.wake()
        elif kind == "http.response.start" and answer is None:
            self._answer = answer = Answer(message["status"], message.get("headers", ()))
            if answer.length is None and b"text/event-stream" in answer.lines:
                self._send_head()
            elif self._suspended:
                asyncio.get_running_loop().call_soon(self._send_head)
        else:
            expected = "http.response.body" if answer else "http.response.start"
            raise BadResponse(f"Expected the ASGI message {expected!r}, not {kind!r}.")

    async def write(self, piece: bytes) -> None:
        """Send a piece of the body that is not the last."""
        request = self._request
        if request.over:
            # A well-made app hears `http.disconnect` and stops. Only one that goes on regardless gets an exception.
            await asyncio.sleep(0)
            self._unheard_since = self._unheard_since or monotonic()
            if monotonic() - self._unheard_since > _TIME_TO_NOTICE:
                raise ClientGone("The client has gone.")
            return
        if not self._started:
            self._start()
        request.write(piece)
        if request.over:
            self._wake()
        while request.congested:
            await self._wait()
        if monotonic() - self._turn_began > _TURN:
            if self._turn_began:  # A fast reader never makes the app wait, and others need the loop too.
                await asyncio.sleep(0)
            self._turn_began = monotonic()

    def _start(self) -> None:
        assert self._answer
        self._request.start(self._answer)
        self._started = True

    def _send_head(self) -> None:
        if self._answer and not (self._started or self._request.over):
            self._start()
            self._request.write(b"")
            self._wake()

    def _wait(self) -> asyncio.Future[None]:
        if self._waiters is None:
            self._waiters = Waiters()
        return self._waiters.wait()

    def _wake(self) -> None:
        if self._waiters:
            self._waiters.wake()

    # The request's side

    def on_body(self, piece: bytes, more: bool) -> None:
        self._more = more
        if not self._unread:
            self._unread = piece
        elif isinstance(self._unread, bytes):
            self._unread = bytearray(self._unread) + piece
        else:
            self._unread += piece
        if len(self._unread) >= HIGH_WATER:
            self._request.set_reading(False)
        self._wake()

    def on_writable(self) -> None:
        self._wake()

    def on_eof(self) -> None:
        self._eof = True
        self._wake()

    def on_close(self) -> None:
        self._wake()
