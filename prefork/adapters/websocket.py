"""One WebSocket as ASGI's `receive` and `send`, with back-pressure both ways.

    OPENING ──accept──▶ OPEN ──we send a close frame──▶ CLOSING ──the client's comes──▶ OVER
       └─▶ DENYING       └──the client closes, leaves or breaks a rule──────────────────▶ OVER

Frames are parsed as the app asks for them, so it can answer one message before the close frame behind it takes
effect. While the app is not asking, they are parsed ahead up to a limit, so that pings are still answered.
"""

import asyncio
from collections import deque
from time import monotonic

from prefork.adapters.blocking import as_bytes
from prefork.adapters.call import HIGH_WATER, AsgiApp, Call, Message, Waiters
from prefork.adapters.faults import ClientGone, log_failure
from prefork.adapters.tasks import Tasks
from prefork.adapters.websocket_wire import Wire
from prefork.config import Settings
from prefork.http.errors import BadMessage, BadResponse
from prefork.log import logger
from prefork.server.request import Exchange, Request

OPENING, DENYING, OPEN, CLOSING, OVER = range(5)

_NORMAL, _ABNORMAL, _FAULT, _RESTART = 1000, 1006, 1011, 1012
_OVERHEAD = 64  # what a waiting message counts for beyond its length
_CLOSE_WAIT = 2.0
_SENDS_PER_TURN = 64


def serve_websocket(request: Request, scope: Message, app: AsgiApp, settings: Settings, tasks: Tasks) -> None:
    """`scope` is that of the handshake as an HTTP request."""
    try:
        socket = WebSocket(request, settings)
    except BadMessage as error:
        return request.tell(error.status, str(error), ("sec-websocket-version", "13"))
    del scope["method"]
    scope.update(
        type="websocket",
        asgi={"version": "3.0", "spec_version": "2.5"},
        scheme="wss" if scope["scheme"] == "https" else "ws",
        subprotocols=socket.wire.subprotocols,
    )
    scope["extensions"]["websocket.http.response"] = {}
    request.exchange = socket
    tasks.start(socket.run(app, scope))


class WebSocket(Exchange):
    def __init__(self, request: Request, settings: Settings) -> None:
        self.wire = Wire(request.head, settings.ws_max_size, settings.ws_compression, self._send_control)
        self._request = request
        self._ping_interval = settings.ws_ping_interval
        self._state = OPENING
        self._greeted = False
        self._denial: Call | None = None
        self._verdict: tuple[int, str] | None = None  # why it ended, if we ended it
        self._inbox: deque[str | bytes] = deque()
        self._waiting = 0  # the weight of the inbox
        self._unsent = 0  # bytes of control frames in the backlog
        self._eof = False
        self._heard = True  # since the last sweep
        self._pinged = False
        self._since = 0.0  # when the client was last heard, pinged or told to close
        self._sends = 0
        self._readers, self._writers = Waiters(), Waiters()

    async def run(self, app: AsgiApp, scope: Message) -> None:
        head = self._request.head
        code = _FAULT
        try:
            await app(scope, self.receive, self.send)
            code = _NORMAL
            if self._unanswered:
                logger.error("The app returned without accepting or denying the WebSocket %s", head.path())
        except asyncio.CancelledError:
            pass
        except BaseException as error:
            log_failure(f"{head.method} {head.raw_path.decode('latin-1')}", error)
        if self._unanswered:
            self._request.fail()
            if self._denial:
                self._denial.on_close()
            self._end()
        elif self._state == OPEN:
            self._close(code)

    @property
    def _unanswered(self) -> bool:
        return self._state <= DENYING and not self._request.over

    # The app's side

    async def receive(self) -> Message:
        if not self._greeted:
            self._greeted = True
            return {"type": "websocket.connect"}
        while True:
            if self._inbox:
                message = self._inbox.popleft()
                self._waiting -= len(message) + _OVERHEAD
            elif self._verdict is None and (found := self._pull()) is not None:
                message = found
            elif self._state >= CLOSING or self._denial:
                code, reason = self._verdict or self.wire.verdict
                return {"type": "websocket.disconnect", "code": code, "reason": reason}
            else:
                if not self._request.reading:
                    self._regulate()
                await self._readers.wait()
                continue
            if type(message) is str:
                return {"type": "websocket.receive", "text": message, "bytes": None}
            return {"type": "websocket.receive", "text": None, "bytes": message}

    async def send(self, message: Message) -> None:
        if self._state != OPEN or message["type"] != "websocket.send":
            return await self._send_other(message)
        if (content := message.get("bytes")) is None:
            if not isinstance(content := message.get("text"), str):
                raise BadResponse("websocket.send needs 'bytes', or a str as 'text'.")
        elif type(content) is not bytes:
            content = as_bytes(content)
        request = self._request
        request.send(self.wire.frame(content))
        self._sends += 1
        if not self._sends % _SENDS_PER_TURN:
            await asyncio.sleep(0)  # A fast reader never makes the app wait, and others need the loop too.
        while request.congested and self._state == OPEN:
            await self._writers.wait()

    async def _send_other(self, message: Message) -> None:
        kind, state = message["type"], self._state
        if state >= CLOSING:
            if kind != "websocket.close":
                await asyncio.sleep(0)
                raise ClientGone("The WebSocket is closed.")
        elif state == OPEN and kind == "websocket.close":
            self._close(message.get("code") or _NORMAL, message.get("reason") or "")
        elif state == OPENING and kind == "websocket.accept":
            self._accept(message)
        elif state == OPENING and kind == "websocket.close":
            self._request.tell(403)
            self._end()
        elif state <= DENYING and kind.startswith("websocket.http.response."):
            await self._deny({**message, "type": kind.removeprefix("websocket.")})
        else:
            when = {OPENING: "before websocket.accept", DENYING: "in a denial", OPEN: "on an open WebSocket"}
            raise BadResponse(f"The ASGI message {kind!r} cannot be sent {when[state]}.")

    def _accept(self, message: Message) -> None:
        answer = self.wire.acceptance(message.get("subprotocol"), message.get("headers") or ())
        self._state = OPEN
        self._request.switch(answer, self)
        if self._request.leaving:
            self.on_drain()

    async def _deny(self, message: Message) -> None:
        if self._denial is None:
            self._state, self._denial = DENYING, Call(self._request)
            self._denial.on_suspended()
            self._readers.wake()
        await self._denial.send(message)

    # Reading

    def _pull(self) -> str | bytes | None:
        message = self.wire.next_message()
        if message is None and (self._eof or self.wire.finished):
            self._hang_up()
        return message

    def _read_ahead(self) -> None:
        while self._waiting < HIGH_WATER or self._state == CLOSING:
            if (message := self._pull()) is None:
                break
            if self._state == OPEN:
                self._inbox.append(message)
                self._waiting += len(message) + _OVERHEAD
        if self._inbox:
            self._readers.wake()
        self._regulate()

    def _regulate(self) -> None:
        if OPEN <= self._state <= CLOSING:
            room = self._waiting < HIGH_WATER or self._state == CLOSING
            self._request.set_reading(room and self._unsent < HIGH_WATER)

    def _send_control(self, data: bytes) -> None:
        if self._state != OVER:
            self._request.send(data)
            if self._request.congested:  # A client that pings and never reads must not fill memory.
                self._unsent += len(data) + _OVERHEAD
                self._regulate()

    # Ending

    def _close(self, code: int, reason: str = "") -> None:
        self.wire.close(code, reason)
        self._verdict = (code, reason)
        if self._state == OPEN:
            self._state, self._since = CLOSING, monotonic()
            self._readers.wake()
            self._writers.wake()
            self._read_ahead()

    def _hang_up(self) -> None:
        if self._state != OVER:
            self._end()
            self._request.hang_up()

    def _end(self) -> None:
        self._state = OVER
        self._readers.wake()
        self._writers.wake()

    # The request's side

    def on_body(self, piece: bytes, more: bool) -> None:
        self._heard = True
        self.wire.feed(piece)
        if not (self._readers and self._readers.wake()):
            self._read_ahead()

    def on_writable(self) -> None:
        self._unsent = 0
        self._regulate()
        self._writers.wake()

    def on_eof(self) -> None:
        self._eof = True
        if self._state == OPENING:
            self._request.abort()
        elif not self._readers.wake():
            self._read_ahead()

    def on_close(self) -> None:
        self._end()

    def on_drain(self) -> None:
        if self._state == OPEN:
            self._read_ahead()  # The app still gets what has arrived.
        if self._state == OPEN:
            self._close(_RESTART, "The server is restarting.")

    def on_sweep(self, now: float) -> None:
        if self._state == OPENING:
            return
        request = self._request
        self._read_ahead()
        if self._state == CLOSING and now - self._since > _CLOSE_WAIT and not request.congested:
            request.abort()
        elif self._state == OPEN and (interval := self._ping_interval):
            # A pong cannot be expected while the ping would wait in the backlog, or nothing is being read.
            if self._heard or request.congested or not request.reading:
                self._heard, self._pinged, self._since = False, False, now
            elif now - self._since < interval:
                pass
            elif not self._pinged:
                self._pinged, self._since = True, now
                self.wire.ping()
            elif not request.has_unread():  # The pong may have come while the loop was blocked.
                self.wire.close(_FAULT, "No answer to a ping.")
                self._verdict = (_ABNORMAL, "No answer to a ping.")
                request.abort()
