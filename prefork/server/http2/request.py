"""A request on one stream of an HTTP/2 connection.

For the app it is `over` with its last write. It lasts until the client has taken all of that, or has
been too slow to, and until then it counts against the connection's limit.
"""

from typing import Protocol

from prefork.http.answer import BODYLESS, Answer, left_after
from prefork.http.errors import BadMessage
from prefork.http.h2.frames import Code
from prefork.http.h2.hpack import encode_answer
from prefork.http.h2.streams import Stream, Streams
from prefork.net.backlog import FileRange
from prefork.net.pace import Pace
from prefork.server.http1 import Host
from prefork.server.http2.outflow import Outbox, Outflow
from prefork.server.meter import CLIENT_LEFT
from prefork.server.request import Exchange, Request
from prefork.server.transport import Transport


class Carrier(Protocol):
    """The session, as its requests see it."""

    host: Host
    transport: Transport
    streams: Streams
    outflow: Outflow
    requests: "dict[int, Http2Request]"


class Http2Request(Request):
    __slots__ = (
        "_answer", "_began", "_block", "_carrier", "_counted", "_ending", "_left", "_moved", "_outbox", "_pace",
        "_reading", "_sent", "_switched", "stream",
    )  # fmt: skip

    _block: bytes  # the head, until it is sent. These two are set with `_answer`.
    _left: int | None  # of the body, if its length is known

    def __init__(self, carrier: Carrier, stream: Stream, now: float) -> None:
        self.stream = stream
        self.head = stream.head
        self.peer = carrier.transport.peer
        self.body = stream.take_body() if stream.inbox and not stream.is_tunnel else b""
        self.more = stream.receiving and not stream.is_tunnel
        self.exchange = None
        self.over = False
        self._carrier = carrier
        self._began = now
        self._answer: Answer | None = None
        self._sent = 0
        self._outbox: Outbox | None = None  # only while it has something in it
        self._ending: Code | None = None  # what follows the outbox; NO_ERROR is the orderly end
        self._reading = True
        self._switched = False
        self._pace: Pace | None = None  # while the client is being waited for
        self._moved = 0  # from the outbox, in all
        self._counted = 0  # of what has moved either way, towards `_pace`

    # Answering

    def start(self, answer: Answer, size: int | None = None) -> None:
        if self.over:
            return
        if (
            answer.length is not None
            or answer.status in BODYLESS
            or (size == 0 and self.head.method == "HEAD")
        ):
            size = None
        self._answer, self._block = answer, encode_answer(answer, size)
        self._left = answer.length if size is None else size

    def write(self, data: bytes | FileRange, last: bool = False) -> None:
        answer, size = self._answer, data.left if isinstance(data, FileRange) else len(data)
        try:
            if self.over or answer is None:
                return
            if self.stream.is_tunnel and answer.status < 300:  # The client would take this for consent.
                return self.refuse(BadMessage(501, "There is no WebSocket at this address."))
            if answer.status in BODYLESS or self.head.method == "HEAD":
                size, last = 0, True
            elif self._left is not None:
                self._left = left_after(self._left, size, last)
            self._sent += size
            if last:
                self._finish(answer.status)
            piece, data = (data, b"") if size else (b"", data)
            self._put(piece, last)
        finally:
            if isinstance(data, FileRange):  # It was not wanted.
                data.close()

    def _put(self, data: bytes | FileRange, last: bool) -> None:
        carrier, stream = self._carrier, self.stream
        streams, outflow = carrier.streams, carrier.outflow
        outflow.flush_soon()
        if self._block:
            streams.send_head(stream, self._block, last and not data)
            self._block = b""
        if not stream.sending or not (data or last):
            pass
        elif self._outbox is None and not isinstance(data, FileRange) and outflow.admits(stream, len(data)):
            streams.send_data(stream, data, last)
        else:
            self._outbox = self._outbox or Outbox()
            if data:
                self._outbox.items.append(data if isinstance(data, FileRange) else memoryview(data))
            self._ending = Code.NO_ERROR if last else None
            return outflow.enqueue(self)
        if last:
            del carrier.requests[stream.id]

    def send_frame(self, most: int) -> None:
        carrier, outbox = self._carrier, self._outbox
        assert outbox
        try:
            piece = outbox.take(most)
        except OSError:
            return self._reset(Code.INTERNAL_ERROR)
        self._moved += len(piece)
        carrier.streams.send_data(self.stream, piece, not outbox.items and self._ending is Code.NO_ERROR)
        if outbox.items:
            return carrier.outflow.enqueue(self)
        self._outbox = None
        if self._ending is None:
            if self.exchange:
                self.exchange.on_writable()
        elif self._ending is not Code.NO_ERROR:
            self._reset(self._ending)
        else:
            del carrier.requests[self.stream.id]

    @property
    def answering(self) -> bool:
        return self._answer is not None and not self._block

    @property
    def congested(self) -> bool:
        return self._outbox is not None and not self.over

    # Ending

    def _finish(self, status: int) -> None:
        """It is over for the app. Count it, under `status` unless its answer has begun."""
        self.over, self.exchange = True, None
        if not self._switched:
            self._record(status)

    def _record(self, status: int) -> None:
        self._carrier.host.meter.end(self.peer, self.head, self._answer, status, self._sent, self._began)

    def _cut_short(self, status: int) -> Exchange | None:
        """It is over, with no orderly end. Count it as far as its answer has gone, or else under `status`."""
        exchange = self.exchange
        if not self.over:
            if not self.answering:
                self._answer = None
            self._finish(self._answer.status if self._answer else status)
        return exchange

    def fail(self, status: int = 500, detail: str = "") -> None:
        if self.over:
            pass
        elif not self.answering:
            self.tell(status, detail)
        else:
            self._cut_short(status)
            self._ending = Code.INTERNAL_ERROR
            if self._outbox is None:
                self._reset(Code.INTERNAL_ERROR)

    def refuse(self, error: BadMessage) -> None:
        if self.over:
            return
        exchange = self.exchange
        if self.answering:
            self.fail()
        else:
            self.tell(error.status, str(error), *error.headers)
        if exchange:
            exchange.on_close()

    def abort(self) -> None:
        if not self.over:
            self._reset(Code.CANCEL)

    def _reset(self, code: Code) -> None:
        self._carrier.streams.reset(self.stream, code)
        self._carrier.outflow.flush_soon()
        self.on_closed()

    def on_closed(self) -> None:
        """The stream has gone, or the whole connection."""
        carrier, stream = self._carrier, self.stream
        carrier.requests.pop(stream.id, None)
        carrier.outflow.waiting.pop(stream.id, None)
        if self._outbox:
            self._outbox.close()
            self._outbox = None
        if exchange := self._cut_short(stream.fault.status if stream.fault else CLIENT_LEFT):
            exchange.on_close()

    # Reading

    def on_news(self) -> None:
        """Frames have come for this stream."""
        stream = self.stream
        if not stream.sending:
            return self.on_closed()
        if self._outbox:
            self._carrier.outflow.enqueue(self)
        if stream.fault:
            self.refuse(stream.fault)
        else:
            self.deliver()

    def deliver(self) -> None:
        """Pass on what has come, if it is wanted. Only then may the client send more."""
        stream, exchange = self.stream, self.exchange
        if not (self._reading and self.more and exchange and stream.sending) or stream.fault:
            return
        self.more = stream.receiving
        if self._switched:
            if stream.inbox:
                exchange.on_body(stream.take_body(), True)
            if not self.more and self.exchange:
                exchange.on_eof()
        elif stream.inbox or not self.more:
            exchange.on_body(stream.take_body(), self.more)
        if self._reading and self.more:
            self._carrier.streams.invite(stream)
            self._carrier.outflow.flush_soon()

    @property
    def reading(self) -> bool:
        return self._reading

    def set_reading(self, reading: bool) -> None:
        if reading and not (self._reading or self.over):
            self._carrier.transport.reactor.call_soon(
                self.deliver
            )  # The app that asks is still on the stack.
        self._reading = reading

    def has_unread(self) -> bool:
        return not self.over and bool(self.stream.inbox)

    # WebSockets

    def switch(self, answer: Answer, exchange: Exchange) -> None:
        if self.over:
            return exchange.on_close()
        left_out = (b"sec-websocket-accept", b"content-length")
        self.start(Answer(200, [each for each in answer.headers() if each[0] not in left_out]))
        self._record(101)
        self._switched, self.more, self.exchange, self._reading = True, True, exchange, False
        self._put(b"", last=False)
        self.set_reading(True)

    def send(self, data: bytes) -> None:
        if not self.over:
            self._put(data, last=False)

    def hang_up(self) -> None:
        if not self.over:
            self._finish(101)
            self._put(b"", last=True)

    # The worker

    @property
    def leaving(self) -> bool:
        return self._carrier.transport.owner.draining.begun

    def on_sweep(self, now: float, attended: float) -> None:
        if self.exchange:
            self.exchange.on_sweep(now)
        stream = self.stream
        moved, self._counted = self._moved + stream.received - self._counted, self._moved + stream.received
        if not stream.sending:
            return
        if self._outbox:
            # With its own window open, it waits for the connection, which is judged as a whole.
            if self._is_late(attended if stream.window <= 0 else 0, moved):
                self._reset(Code.CANCEL)
        elif not (stream.receiving and self._reading) or stream.is_tunnel:
            self._pace = None  # It is the app that is being waited for.
        elif self._is_late(attended, moved):
            self.refuse(BadMessage(408, "The request took too long to arrive."))

    def _is_late(self, attended: float, moved: int) -> bool:
        self._pace = self._pace or Pace(self._carrier.host.settings.client_timeout)
        return self._pace.charge(attended, moved)
