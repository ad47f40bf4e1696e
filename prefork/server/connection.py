"""One client's connection: requests in, responses out, one at a time.

    READY ──head──▶ SERVING ──response ends──▶ FINISHING ──sent, and the body read──▶ READY
                       └─▶ SWITCHED                ├──the next has come──▶ PIPELINED ──▶ READY
                                                   └──not kept alive──▶ LINGERING, or closed

A connection that is READY with nothing buffered is *resting*. The master may then take it back at any moment,
so nothing may touch it without `wake`. The rules of that are in `prefork.process.loans`.
"""

import socket
import ssl
from bisect import bisect_left
from time import monotonic
from typing import TYPE_CHECKING

from prefork.http.errors import BadMessage, BadResponse
from prefork.http.head import Head
from prefork.http.reader import MAX_HEAD, RequestReader
from prefork.http.response import CONTINUE, Preamble, ResponseWriter, Text, notice, parting_words
from prefork.process.loans import ANSWERING, CLEAN, PINNED
from prefork.process.poller import BROKEN, READ
from prefork.process.scoreboard import BOUNDS, SPENT
from prefork.server.backlog import WOULD_BLOCK, FileRange
from prefork.server.exchange import Exchange
from prefork.server.stream import Stream

if TYPE_CHECKING:
    from prefork.server.lane import Lane

Address = tuple[str, int]

READY, SERVING, FINISHING, PIPELINED, SWITCHED, LINGERING = range(6)

_READ_SIZE = 1 << 18
_WORTH_JOINING = 1 << 16  # a larger body is cheaper to send apart from its head than to copy
_MORE_FOLLOWS = int(getattr(socket, "MSG_MORE", 0))
_QUICK = BOUNDS[0]
_CLIENT_LEFT = 499


class Connection(Stream):
    __slots__ = (
        "_eof", "_keep_alive", "_lease", "_sent", "_status", "_writer", "adopted", "debt", "exchange", "head", "lane",
        "listener", "movable", "peer", "phase", "reader", "resting", "reusable", "since", "ticket", "used",
    )  # fmt: skip

    def __init__(self, lane: "Lane", sock: socket.SocketType, peer: Address | None, listener: int) -> None:
        super().__init__(lane.reactor, sock, lane.space if lane.blocking else None)
        self.lane = lane
        self._lease = lane.lease
        self.peer = peer  # None on a Unix socket
        self.listener = listener
        self.reader = RequestReader(lane.settings.max_body)
        self.head: Head | None = None  # of the request that is being answered
        self.exchange: Exchange | None = None
        self.phase = READY
        self.resting = True
        self.since = monotonic()  # when the request began, or the last one ended
        self.debt = (0.0, 0.0)  # kept by `expiry`
        self.ticket = 0
        self.adopted = False  # the master has a copy
        self.movable = True
        self.reusable = True
        self.used = False
        self._eof = False
        self._keep_alive = True
        self._writer: ResponseWriter | None = None
        self._status = self._sent = 0

    # Requests

    def on_event(self, events: int) -> None:
        if events == READ and self.resting:
            # After a lapse this event is old news, and the client may have given up since.
            if not self._lease.claim(self.fd) and (self.closed or self.poll(0) & BROKEN):
                return self.close()
            self.resting = False
        elif not (self.wake() and self.handle_other(events)):
            return self._settle()
        try:
            data = self.sock.recv(_READ_SIZE)
        except WOULD_BLOCK:
            return self._settle()
        except OSError:
            return self.close()
        if self.phase or not data:
            self._on_more(data)
        else:
            self._begin(data)

    def wake(self) -> bool:
        """Make sure that the connection is ours to touch."""
        if self.resting and not self.closed:
            self._lease.claim(self.fd)
            self.resting = False
        return not self.closed

    def _begin(self, data: bytes) -> None:
        reader = self.reader
        try:
            head = reader.head(data)
            if head is None:
                return self._settle()
            body = reader.body(b"") if head.has_body else b""
        except BadMessage as error:
            return self.refuse(error)
        lane = self.lane
        self.head = head
        self.phase = SERVING
        self.since = monotonic()
        if lane.published != head.line:
            lane.publish(head.line)
        app = lane.app
        if not reader.body_left:
            return app(self, head, body, False)
        if self._eof:
            return self.close()
        if not self.reading:  # It was paused for a pipeline, of which this is the end.
            self.set_reading(True)
        if head.fields.expects and head.version == "1.1":
            self.send(CONTINUE)
        if not self.closed:
            app(self, head, body, True)

    def _on_more(self, data: bytes) -> None:
        reader = self.reader
        if not data:
            self._on_eof()
        elif self.phase == SWITCHED and self.exchange:
            self.exchange.on_body(data, True)
        elif self.phase == LINGERING:
            self.moved += len(data)
        elif reader.body_left:
            self._on_body(data)
        else:
            reader.hold(data)
            self.set_reading(len(reader.buffer) < MAX_HEAD)

    def _on_body(self, data: bytes) -> None:
        self.moved += len(data)
        try:
            piece = self.reader.body(data)
        except BadMessage as error:
            return self.refuse(error)
        more = bool(self.reader.body_left)
        if self.phase == FINISHING:  # The app answered without it.
            self._advance()
        elif self.exchange and (piece or not more):
            self.exchange.on_body(piece, more)

    def _on_eof(self) -> None:
        self._eof = True
        self.set_reading(False)
        if self.phase == FINISHING:
            self._advance()
        elif self.phase in (READY, LINGERING) or self.reader.body_left:
            self.close()
        elif self.exchange:
            self.exchange.on_eof()

    def set_reading(self, reading: bool) -> None:
        super().set_reading(reading and not self._eof)

    # Responses. All of these do nothing once the client has gone.

    def respond(self, preamble: Preamble, body: bytes) -> None:
        """Send a whole response."""
        head, size = self.head, len(body)
        if head is None:
            return
        if size < _WORTH_JOINING and head.usual and self.reusable and (opening := preamble.usual[size]):
            self._record(preamble.status, size)
            self.send(opening + body)
            self._advance()
        else:
            self.start(preamble, size)
            self.write(body, last=True)

    def tell(self, status: int, detail: str = "", *headers: tuple[Text, Text]) -> None:
        """Answer in the server's own words."""
        self.respond(*notice(status, detail, *headers))

    def start(self, preamble: Preamble, size: int | None = None) -> None:
        """Choose the status and headers. They go out with the first `write`, and can be replaced until then."""
        if head := self.head:
            self._writer = ResponseWriter(head, preamble, head.keep_alive and self.reusable, size)
            self._status, self._sent = preamble.status, 0

    def write(self, data: bytes | FileRange, last: bool = False) -> None:
        """Send part of the body. A response that may have no body ends at its first write."""
        if type(data) is not bytes:
            assert isinstance(data, FileRange)
            return self._write_file(data, last)
        writer = self._writer
        if writer is None:
            return
        if writer.mute:
            data, last = b"", True
        before, after = self._frame(writer, len(data), last)
        if len(data) >= _WORTH_JOINING:
            self._send_together(before, data, after)
        elif data or before or after:
            self.send(b"".join((before, data, after)))
        if last:
            self._advance()

    def _send_together(self, *pieces: bytes, flags: int = 0) -> None:
        """In one call if possible: a head that travels alone wakes the client for nothing."""
        sent = 0
        if self.backlog is None and not self.lane.site.tls:
            try:
                sent = self.sock.sendmsg(pieces, (), flags)
            except OSError:
                pass  # `send` will meet the same error, and deal with it.
        for piece in pieces:
            if sent <= 0 and piece:
                self.send(piece)
            elif 0 < sent < len(piece):
                self.keep(memoryview(piece)[sent:])
            sent -= len(piece)

    def _write_file(self, file: FileRange, last: bool) -> None:
        writer = self._writer
        if writer is None or writer.mute or not file.left:
            file.close()
            return self.write(b"", last)
        try:
            before, after = self._frame(writer, file.left, last)
        except BadResponse:
            file.close()
            raise
        self._send_together(before, flags=_MORE_FOLLOWS)
        if self.closed:
            return file.close()
        self.keep(file)
        if after:
            self.send(after)
        if last:
            self._advance()

    def _frame(self, writer: ResponseWriter, size: int, last: bool) -> tuple[bytes, bytes]:
        if writer.opening:
            self.lane.states[self.fd] = ANSWERING
        framing = writer.frame(size, last)
        self._sent += size
        if last:
            self._keep_alive = writer.keep_alive
            self._record(self._status, self._sent)
        return framing

    @property
    def answering(self) -> bool:
        """Part of the response has been sent."""
        return self._writer is not None and not self._writer.opening

    def fail(self, status: int = 500, detail: str = "") -> None:
        """End the request with an error, or if it is too late for that, in a way that the client sees as broken."""
        if not self.answering:
            self._writer = None
            self.tell(status, detail)
        elif self.head and self.head.version == "1.0":
            self.close(reset=True)  # A plain close would pass for the end of the body.
        else:
            self._record(self._status, self._sent)
            self.hang_up()

    def refuse(self, error: BadMessage) -> None:
        """Answer a request that cannot be read to its end, and hang up."""
        exchange, too_late = self.exchange, self.answering or self.phase == FINISHING
        if not too_late:
            self.since = self.since if self.head else monotonic()
            self._record(error.status, 0)
            self.send(parting_words(error.status, str(error)))
        elif self.head:
            self._record(self._status, self._sent)
        if exchange:
            exchange.on_close()
        self.hang_up()

    def switch(self, exchange: Exchange, response: bytes) -> None:
        """Send `response`, a 101, and leave HTTP. From now on, write with `send` and end with `hang_up`."""
        if self.head is None:
            return exchange.on_close()
        self._record(101, 0)
        self.lane.pin(self)
        self.phase, self.exchange = SWITCHED, exchange
        early, self.reader.buffer = bytes(self.reader.buffer), b""
        self.set_reading(True)
        self.send(response)
        if early and self.exchange:
            exchange.on_body(early, True)
        if self._eof and self.exchange:
            exchange.on_eof()

    def hang_up(self) -> None:
        """Close once the backlog has gone, without losing it to a reset."""
        self.phase, self.exchange, self._keep_alive = FINISHING, None, False
        self.reader = RequestReader()
        self.reader.body_left = 1 << 62  # Whatever else comes is read and dropped.
        self._advance()

    def _record(self, status: int, size: int) -> None:
        """The request is over. This comes before its last bytes, so that a client never outruns the counts."""
        lane = self.lane
        now = monotonic()
        took = now - self.since
        lane.statuses[status] += 1
        lane.times[SPENT] += took
        if took <= _QUICK:
            lane.latency[0] += 1
        else:
            lane.latency[bisect_left(BOUNDS, took)] += 1
            lane.after_slow_request(took)
        if lane.access_log is not None:
            lane.access_log(self, status, size, took)
        self.since = now
        self.used = True
        self.phase = FINISHING
        self.head = self.exchange = self._writer = None

    # Between requests

    def on_flushed(self) -> None:
        if self.phase == FINISHING:
            self._advance()
        elif self.exchange:
            self.exchange.on_writable()

    def _advance(self) -> None:
        reader, lane = self.reader, self.lane
        if self.closed:
            return
        if not self.reading and len(reader.buffer) < MAX_HEAD:
            self.set_reading(True)
        if self.backlog is None and self._keep_alive and not (reader.body_left or reader.buffer):
            self.phase = READY
            if lane.keeps_loans and self.movable and not self._eof:
                self.resting = True
                lane.states[self.fd] = CLEAN
            else:
                self._settle()
            return
        lane.states[self.fd] = ANSWERING
        if self.backlog:
            pass
        elif not self._keep_alive or (reader.body_left and self._eof):
            self._end()
        elif not reader.body_left:
            self.phase = PIPELINED  # Not a direct call: the app that has just answered is still on the stack.
            self.reactor.call_soon(self._take_pipelined)

    def _take_pipelined(self) -> None:
        if not self.closed:
            self._lease.claim(self.fd)
            self.phase = READY
            self._begin(b"")

    def _settle(self) -> None:
        """Rest, if no request has begun."""
        if self.closed or self.phase or self.resting:
            return
        lane = self.lane
        if self._eof:
            self.close()
        elif self.reader.buffer:
            self.set_reading(True)
        elif self.movable and not (lane.final or (lane.keeps_loans and self.used)):
            lane.give_back(self)
        else:
            self.resting = True
            lane.states[self.fd] = CLEAN if self.movable and not lane.final else PINNED

    def _end(self) -> None:
        try:
            if isinstance(self.sock, ssl.SSLSocket):
                self.sock.unwrap()
        except (OSError, ValueError):
            pass  # Our close_notify has gone; the client's is not worth waiting for.
        if self._eof or not (self.reader.body_left or self.reader.buffer):
            return self.close()
        # Closing with unread input sends a reset, which can destroy the response before it is read.
        self.phase = LINGERING
        try:
            self.sock.shutdown(socket.SHUT_WR)
        except OSError:
            self.close()

    def close(self, reset: bool = False) -> None:
        if self.closed:
            return
        exchange = self.exchange
        if self.head:
            self._record(*((self._status, self._sent) if self.answering else (_CLIENT_LEFT, 0)))
        self.exchange = None
        self.lane.release(self, reset)
        if exchange:
            exchange.on_close()
