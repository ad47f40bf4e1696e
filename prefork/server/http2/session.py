"""An HTTP/2 connection, from its preface to its GOAWAY.

It has state that cannot move, so its transport is pinned. Nor does that ever rest: the lane closes a resting
transport without a word, and an HTTP/2 client must be told which of its requests were taken.
"""

import socket
from time import monotonic

from prefork.http.h2 import hpack
from prefork.http.h2.connection import Connection
from prefork.http.h2.frames import Code, ConnectionFault
from prefork.http.h2.streams import Stream
from prefork.log import logger
from prefork.net.pace import Pace
from prefork.server.http1 import Host
from prefork.server.http2.outflow import Outflow
from prefork.server.http2.request import Http2Request
from prefork.server.meter import CLIENT_LEFT
from prefork.server.transport import Session, Transport

_NOTICE = 1.0  # the longest wait for streams that were on their way when GOAWAY went
_SETTLED = 5.0  # after so long with no stream, no acknowledgement is still to come
_MOST_UNSENT = 128 << 10  # Unchecked, the kernel would queue megabytes of one answer ahead of the next.
_NOTSENT_LOWAT = getattr(
    socket, "TCP_NOTSENT_LOWAT", 25
)  # conda's Python is built without Linux's name for it


class Http2Session(Session):
    __slots__ = (
        "_connection", "_head_time", "_idle_since", "_notice_ends", "_pace", "_seen_id", "host", "outflow",
        "requests", "streams", "transport",
    )  # fmt: skip

    def __init__(self, host: Host, transport: Transport) -> None:
        self.host = host
        self.transport = transport
        self._connection = Connection(host.settings.max_body)
        self.streams = self._connection.streams
        self.outflow = Outflow(transport, self.streams, self._on_sent)
        self.requests: dict[int, Http2Request] = {}
        self._pace = Pace(host.settings.client_timeout)
        self._idle_since = monotonic()
        self._seen_id = 0  # the newest stream, at the last sweep
        self._head_time = 0.0  # for which one head has been arriving
        self._notice_ends: float | None = None
        transport.wake()
        transport.pin()
        transport.begin_answer()  # The master's 503 would be nonsense here.
        try:
            transport.sock.setsockopt(socket.IPPROTO_TCP, _NOTSENT_LOWAT, _MOST_UNSENT)
        except OSError:
            pass  # It is a Unix socket.
        self.outflow.flush_soon()
        if transport.owner.draining.begun:
            self._give_notice()

    def on_data(self, data: bytes) -> None:
        now, requests = monotonic(), self.requests
        known = self._connection.last_id
        try:
            news = self._connection.receive(data, now)
        except ConnectionFault as fault:
            logger.debug("Closing the HTTP/2 connection of %s. %s", self.transport.peer.address, fault)
            return self._hang_up(fault.code, str(fault))
        for number, stream in news.items():
            if number > known:
                self._begin(stream, now)
            elif request := requests.get(number):
                request.on_news()
        if self.streams.output or self.outflow.waiting or not self.streams.open:
            self.outflow.flush_soon()
        if self._connection.last_id > known:
            self._idle_since = now
        if not self.transport.reusable and self._connection.last_id:
            self._give_notice()

    def _begin(self, stream: Stream, now: float) -> None:
        host = self.host
        if not stream.sending:  # It was refused or reset as it opened.
            status = stream.fault.status if stream.fault else CLIENT_LEFT
            host.meter.end(self.transport.peer, getattr(stream, "head", None), None, status, 0, now)
            return
        request = self.requests[stream.id] = Http2Request(self, stream, now)
        if stream.fault:
            return request.refuse(stream.fault)
        host.meter.begin(request.head.line)
        if not request.more:
            return host.app(request)
        if b"expect" in request.head.layout.places:
            self.streams.send_head(stream, hpack.CONTINUE, last=False)
        host.app(request)
        request.deliver()

    def on_eof(self) -> None:
        self.transport.close()  # With no WINDOW_UPDATE to come, answers could not be finished anyway.

    def on_flushed(self) -> None:
        self.outflow.flush()

    def _on_sent(self) -> None:
        if not self.streams.open and self._connection.last_taken is not None:
            self._hang_up()

    # Time

    def on_sweep(self, now: float, attended: float) -> None:
        connection, settings = self._connection, self.host.settings
        progressed, self._seen_id = connection.last_id != self._seen_id, connection.last_id
        self._head_time = self._head_time + attended if connection.in_head and not progressed else 0.0
        if self.streams.open:
            self._idle_since = now
        for request in [*self.requests.values()]:
            request.on_sweep(now, attended)
        if self._notice_ends is not None and now >= self._notice_ends:
            connection.take_no_more()
        self.streams.sweep(attended)
        if self.streams.output:
            self.outflow.flush_soon()
        if self._reads_too_slowly(attended):
            self.transport.close(reset=True)
        elif self._head_time >= settings.client_timeout:
            self._hang_up(Code.ENHANCE_YOUR_CALM, "A request's head took too long to arrive.")
        elif self.streams.open or self._notice_ends is not None or connection.in_head:
            pass
        elif now - self._idle_since >= (
            settings.keep_alive if connection.last_id else settings.client_timeout
        ):
            self._hang_up()

    def _reads_too_slowly(self, attended: float) -> bool:
        transport, outflow = self.transport, self.outflow
        moved, outflow.moved = max(transport.take_moved(), outflow.moved), 0
        if transport.backlog or outflow.waiting:
            return self._pace.charge(attended, moved)
        self._pace.forgive()
        return False

    # The end

    @property
    def expecting(self) -> bool:
        return self._connection.last_taken is None

    def on_drain(self) -> None:
        self._give_notice()
        for request in [*self.requests.values()]:
            if request.exchange:
                request.exchange.on_drain()

    def _give_notice(self) -> None:
        if self._notice_ends is None:
            self._notice_ends = monotonic() + _NOTICE
            self._connection.give_notice()
            self.outflow.flush_soon()

    def _hang_up(self, code: Code = Code.NO_ERROR, reason: str = "") -> None:
        self._connection.take_no_more(code, reason)
        self.outflow.send_output()
        self.on_close()
        self.transport.hang_up(
            expect_more=code is not Code.NO_ERROR or monotonic() - self._idle_since < _SETTLED
        )

    def on_disowned(self) -> None:
        self.outflow.close()
        for request in self.requests.values():
            request.over = True

    def on_close(self) -> None:
        self.outflow.close()
        for request in [*self.requests.values()]:
            request.on_closed()
