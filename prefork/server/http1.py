"""HTTP/1 on one transport: requests in, responses out, one at a time.

    READY ──head──▶ SERVING ──response ends──▶ FINISHING ──sent, and the body read──▶ READY
                       └─▶ another protocol        ├──the next has come──▶ PIPELINED ──▶ READY
                                                   └──not kept alive──▶ the transport hangs up

The transport rests only in READY, with nothing buffered.
"""

import socket
from time import monotonic
from typing import Final, Protocol

from prefork.config import Settings
from prefork.http.answer import Answer
from prefork.http.errors import BadMessage, BadResponse
from prefork.http.h1.fields import FieldParser
from prefork.http.h1.reader import MAX_HEAD, RequestReader
from prefork.http.h1.writer import CONTINUE, ResponseWriter, parting_words, switching_response, whole_response
from prefork.http.head import Head
from prefork.net.backlog import FileRange
from prefork.net.pace import Pace
from prefork.process.poller import READ
from prefork.server.meter import CLIENT_LEFT, Meter
from prefork.server.request import App, Exchange, Request
from prefork.server.switched import SwitchedSession
from prefork.server.transport import Session, Transport

# Plain names, since each look-up of an Enum's member costs as much as a call.
READY: Final = "ready"
SERVING: Final = "serving"
FINISHING: Final = "finishing"
PIPELINED: Final = "pipelined"

_WORTH_JOINING = 1 << 16  # a larger body is cheaper to send apart from its head than to copy
_MORE_FOLLOWS = int(getattr(socket, "MSG_MORE", 0))


class Host(Protocol):
    """The lane, as its sessions see it."""

    app: App
    settings: Settings
    blocking: bool
    meter: Meter
    field_parser: FieldParser

    def hand_over(self, transport: Transport) -> socket.socket: ...


class Http1Session(Session):
    __slots__ = ("_keep_alive", "_paced", "_phase", "host", "reader", "request", "transport")

    def __init__(self, host: Host, transport: Transport) -> None:
        self.host = host
        self.transport = transport
        self.reader = RequestReader(host.field_parser, host.settings.max_body)
        self.request: Http1Request | None = None  # while SERVING
        self._phase = READY
        self._keep_alive = True  # as the last response said
        self._paced: tuple[float, Pace] | None = None  # with the `transport.since` of its request

    # Requests

    def on_data(self, data: bytes) -> None:
        if self._phase is not READY:
            return self._on_more(data)
        reader, transport, host = self.reader, self.transport, self.host
        try:
            head = reader.head(data)
            if head is None:
                return self.on_nothing()
            body = reader.body(b"") if reader.in_body else b""
        except BadMessage as error:
            return self.refuse(error)
        self._phase = SERVING
        self.request = request = Http1Request(self, head, body)
        transport.since = monotonic()
        host.meter.begin(head.line)
        if not request.more or self._ask_for_body():
            host.app(request)

    def _ask_for_body(self) -> bool:
        """False if it cannot come."""
        transport = self.transport
        if transport.ended:
            transport.close()
        transport.set_reading(True)  # It may have been paused for a pipeline, of which this is the end.
        if self.reader.expects_continue and not transport.closed:
            transport.send(CONTINUE)
        return not transport.closed

    def _on_more(self, data: bytes) -> None:
        reader = self.reader
        if not reader.in_body:
            reader.hold(data)
            return self.transport.set_reading(len(reader.buffer) < MAX_HEAD)
        self.transport.moved += len(data)
        try:
            piece = reader.body(data)
        except BadMessage as error:
            return self.refuse(error)
        if self.request is None:  # The app answered without it.
            self.advance()
        elif self.request.exchange and (piece or not reader.in_body):
            self.request.exchange.on_body(piece, reader.in_body)

    def on_eof(self) -> None:
        if self._phase is FINISHING:
            self.advance()
        elif self._phase is READY or self.reader.in_body:
            self.transport.close()
        elif self.request and self.request.exchange:
            self.request.exchange.on_eof()

    def refuse(self, error: BadMessage) -> None:
        """Answer a request that cannot be read to its end, unless it has been answered, and hang up."""
        transport, request = self.transport, self.request
        exchange = request.exchange if request else None
        unanswered = not request.answering if request else self._phase is READY
        if request:
            request.finish(error.status if unanswered else None)
        elif unanswered:
            self.host.meter.end(transport.peer, None, None, error.status, 0, monotonic())
        if unanswered:
            transport.send(parting_words(error.status, str(error), *error.headers))
        if exchange:
            exchange.on_close()
        transport.hang_up()

    # Between requests

    def on_finished(self, keep_alive: bool) -> None:
        self._phase, self._keep_alive, self.request = FINISHING, keep_alive, None

    def advance(self) -> None:
        """The response has ended. Go on as far as the client has."""
        reader, transport = self.reader, self.transport
        if transport.closed:
            return
        if not transport.reading and len(reader.buffer) < MAX_HEAD:
            transport.set_reading(True)
        if self._keep_alive and not (transport.backlog or reader.in_body or reader.buffer):
            self._phase = READY
            return transport.rest()
        transport.begin_answer()
        if not self._keep_alive or (reader.in_body and transport.ended):
            transport.hang_up(expect_more=reader.in_body or bool(reader.buffer))
        elif not (transport.backlog or reader.in_body):
            self._phase = PIPELINED  # The app that has just answered is still on the stack.
            transport.reactor.call_soon(self._take_pipelined)

    def _take_pipelined(self) -> None:
        if not self.transport.closed:
            self.transport.begin_work()
            self._phase = READY
            self.on_data(b"")

    def on_nothing(self) -> None:
        transport = self.transport
        if self._phase is not READY or transport.resting:
            pass
        elif self.reader.buffer and not transport.ended:
            transport.set_reading(True)
        else:
            transport.rest()

    def on_flushed(self) -> None:
        if self._phase is FINISHING:
            self.advance()
        elif self.request and self.request.exchange:
            self.request.exchange.on_writable()

    # Time, and the end

    def on_sweep(self, now: float, attended: float) -> None:
        transport = self.transport
        if self.request and self.request.exchange:
            self.request.exchange.on_sweep(now)
        if transport.resting or transport.session is not self:
            return
        if self._paced is None or self._paced[0] != transport.since:
            self._paced = (transport.since, Pace(self.host.settings.client_timeout))
        pace, moved = self._paced[1], transport.take_moved()
        if self._phase is READY:
            moved = 0  # A head has a fixed time, however it trickles.
        elif not (transport.backlog or (self.reader.in_body and transport.reading)):
            return pace.forgive()  # It is the app that is being waited for.
        if not pace.charge(attended, moved):
            pass
        elif transport.backlog or self._phase is FINISHING:
            transport.close()
        else:
            self.refuse(BadMessage(408, "The request took too long to arrive."))

    @property
    def expecting(self) -> bool:
        return self._phase is READY or (self._phase is not SERVING and self._keep_alive)

    @property
    def ends_by_closing(self) -> bool:
        return self.request is not None and self.request.answering and self.request.head.version == "1.0"

    def on_drain(self) -> None:
        if self.request and self.request.exchange:
            self.request.exchange.on_drain()

    def on_disowned(self) -> None:
        if self.request:
            self.request.over = True

    def on_close(self) -> None:
        if request := self.request:
            exchange = request.exchange
            if self.reader.in_body and not request.answering and request.peer is not self.transport.peer:
                request.over, request.exchange = True, None  # Its front knows why, and counts it.
                self.on_finished(keep_alive=False)
            else:
                request.finish(None if request.answering else CLIENT_LEFT)
            if exchange:
                exchange.on_close()


class Http1Request(Request):
    __slots__ = ("_answer", "_sent", "_session", "_transport", "_writer")

    _answer: Answer  # These two are set with `_writer`.
    _sent: int

    def __init__(self, session: Http1Session, head: Head, body: bytes) -> None:
        self._session = session
        self._transport = transport = session.transport
        self._writer: ResponseWriter | None = None
        self.head = head
        self.peer = transport.peer
        self.body = body
        self.more = session.reader.in_body
        self.exchange = None
        self.over = False

    def respond(self, answer: Answer, body: bytes) -> None:
        session, transport, head = self._session, self._transport, self.head
        usual = (
            transport.reusable
            and session.reader.keep_alive
            and head.version != "1.0"
            and head.method != "HEAD"
        )
        if usual and not self.over and len(body) < _WORTH_JOINING and (data := whole_response(answer, body)):
            self._record(answer, answer.status, len(body), True)
            transport.send(data)
            session.advance()
        else:
            super().respond(answer, body)

    def start(self, answer: Answer, size: int | None = None) -> None:
        if not self.over:
            keep_alive = self._session.reader.keep_alive and self._transport.reusable
            relayed = self.peer is not self._transport.peer
            self._writer = ResponseWriter(self.head, answer, keep_alive, size, relayed)
            self._answer, self._sent = answer, 0

    def write(self, data: bytes | FileRange, last: bool = False) -> None:
        transport, writer = self._transport, self._writer
        if isinstance(data, FileRange) and (self.over or not writer or writer.mute or not data.left):
            data.close()
            data = b""
        if self.over or writer is None:
            return
        if writer.mute:
            data, last = b"", True
        if isinstance(data, FileRange):
            self._write_file(writer, data, last)
        else:
            before, after = self._frame(writer, len(data), last)
            if len(data) >= _WORTH_JOINING:
                transport.send_together(before, data, after)
            elif data or before or after:
                transport.send(b"".join((before, data, after)))
        if last:
            self._session.advance()
        elif self._session.host.blocking and not self.over:
            transport.owner.attend(transport)

    def _write_file(self, writer: ResponseWriter, file: FileRange, last: bool) -> None:
        try:
            before, after = self._frame(writer, file.left, last)
        except BadResponse:
            file.close()
            raise
        self._transport.send_together(before, flags=_MORE_FOLLOWS)
        self._transport.keep(file)
        if after and not self._transport.closed:
            self._transport.send(after)

    def _frame(self, writer: ResponseWriter, size: int, last: bool) -> tuple[bytes, bytes]:
        if writer.opening:
            self._transport.begin_answer()
        framing = writer.frame(size, last)
        self._sent += size
        if last:
            self._record(self._answer, self._answer.status, self._sent, writer.keep_alive)
        return framing

    def finish(self, status: int | None) -> None:
        """It is over, with no orderly end. Count it under `status`, or else as far as its answer has gone."""
        if status is None:
            self._record(self._answer, self._answer.status, self._sent, False)
        else:
            self._record(None, status, 0, False)

    def _record(self, answer: Answer | None, status: int, size: int, keep_alive: bool) -> None:
        session, transport = self._session, self._transport
        self.over, self.exchange, transport.used = True, None, True
        transport.since = session.host.meter.end(self.peer, self.head, answer, status, size, transport.since)
        session.on_finished(keep_alive)

    @property
    def answering(self) -> bool:
        return self._writer is not None and not self._writer.opening

    @property
    def congested(self) -> bool:
        return self._transport.backlog is not None and not self.over

    def fail(self, status: int = 500, detail: str = "") -> None:
        if self.over:
            pass
        elif not self.answering:
            self.tell(status, detail)
        elif self._session.ends_by_closing:
            self.exchange = None
            self._transport.close()
        else:
            self.finish(None)
            self._transport.hang_up()

    def refuse(self, error: BadMessage) -> None:
        if not self.over:
            self._session.refuse(error)

    def abort(self) -> None:
        if not self.over:
            self._transport.close()

    @property
    def reading(self) -> bool:
        return self._transport.reading

    def set_reading(self, reading: bool) -> None:
        if not self.over:
            self._transport.set_reading(reading)

    def has_unread(self) -> bool:
        return not self.over and bool(self._transport.poll(READ))

    def switch(self, answer: Answer, exchange: Exchange) -> None:
        if self.over:
            return exchange.on_close()
        transport, early = self._transport, bytes(self._session.reader.buffer)
        self._record(answer, 101, 0, False)
        self.over, self.exchange = False, exchange  # It has been counted, but goes on.
        transport.pin()
        transport.session = switched = SwitchedSession(transport, self)
        transport.set_reading(True)
        transport.send(switching_response(answer))
        if early:
            switched.on_data(early)
        if transport.ended:
            switched.on_eof()

    def send(self, data: bytes) -> None:
        if not self.over:
            self._transport.send(data)

    def hang_up(self) -> None:
        if not self.over:
            self.over, self.exchange = True, None
            self._transport.hang_up()

    def hand_over(self) -> socket.socket:
        if self.over or self.answering:
            raise ConnectionResetError("The client has gone, or has been answered.")
        sock = self._session.host.hand_over(self._transport)
        self.finish(101)
        return sock

    @property
    def leaving(self) -> bool:
        return self._transport.owner.draining.begun

    def begin_work(self) -> None:
        if not self.over:
            self._transport.begin_work()
            self._session.host.meter.begin(self.head.line)
