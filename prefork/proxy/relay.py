"""One request's way to a backend, and its answer's way back. Each side is read only while the other keeps up.

A `Relay` knows one pool and keeps no time. It sends a request again only if a kept connection was closed before
any of it could have been read; any other failure is a 502. `prefork.proxy.failover` adds what several backends need.
"""

from time import monotonic

from prefork.http.errors import BadMessage, BadResponse
from prefork.http.h1.chunked import ChunkedDecoder
from prefork.http.h1.fields import FieldParser
from prefork.log import logger
from prefork.proxy.headers import as_chunk
from prefork.proxy.pool import Pool
from prefork.proxy.reply import Reply, read_in_full, read_reply
from prefork.proxy.tunnel import Tunnel
from prefork.proxy.upstream import Upstream
from prefork.server.request import Exchange, Request

IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})

_MOST_KEPT = 256 << 10
_MOST_INTERIM = 1000
_READ_WHOLE = 2048  # so few bytes, sent at once, are read at once
_HALF_CLOSED = 0.5  # how long a silent backend is waited for, for a client that has probably gone

DETAILS = {
    502: "The backend did not give a valid answer.",
    503: "No backend is available.",
    504: "The backend did not answer in time.",
}


class Relay(Exchange):
    """Make one, and call `start`.

    `head` is the request's head as the backend is to get it. It declares the body's length, or says that the body
    is chunked if `request.head.length` is None. `added` is header lines for the answer.
    """

    # Send once the reactor has dealt with the events that came with this request. Sends that run back to back are
    # cheaper than sends between Python, which evicts the kernel from the CPU's caches, and nothing is waited for.
    batches = False
    leaving_code = 1001  # "going away", which a WebSocket is told when this process leaves

    # Most requests never change or read these, so the class holds their first values.
    _left: int | None = 0  # of the answer's body; None if only its end will tell
    _chunks: ChunkedDecoder | None = None
    _interim = 0  # answers with a 1xx status, which are dropped
    _half_closed = False

    def __init__(
        self, request: Request, pool: Pool, head: bytes, parser: FieldParser, added: bytes = b""
    ) -> None:
        self.request = request
        self.head = request.head
        self.more = request.more  # of the request's body is to come
        self.pool = pool
        self.added = added
        if self.head.length != 0:
            head += as_chunk(request.body, self.more) if self.head.length is None else request.body
        self.message: bytes | bytearray | None = head  # all of the request so far, unless too long to keep
        self.upstream: Upstream | None = None
        self.sent = 0  # bytes that `upstream` has taken
        self.since = 0.0  # when the backend was last asked for something, or heard from
        self._parser = parser
        self._unread = b""  # the start of the answer's head
        self._reply: Reply | None = None  # once its body is being passed on in pieces

    # Towards the backend

    def start(self, fresh: bool = False) -> None:
        """Send what there is of the request: on a kept connection, unless a `fresh` one is asked for."""
        pool = self.pool
        self.request.exchange = self
        pool.load += 1
        if pool.idle and not fresh:
            upstream = pool.idle.pop()
            if not upstream.closed and (
                self.head.method in IDEMPOTENT or upstream.idle_for() <= pool.safe_idle
            ):
                self.upstream, upstream.user = upstream, self
                if self.more or not self.batches:
                    return self.on_connected()
                self.since = monotonic()
                return pool.reactor.call_soon(self._send_with_batch)
            upstream.discard()
        self.sent, self.since, self._unread = 0, monotonic(), b""
        try:
            self.upstream = pool.connect(self)
        except OSError:
            self._end()
            return self.request.fail(503, "The server has run out of file descriptors.")
        if self.upstream.connected:
            self.on_connected()
        elif self.more:
            self.request.set_reading(False)

    def _send_with_batch(self) -> None:
        """Since `start`, the client may have left, or the kept connection have been lost and a new one made."""
        if self.upstream and self.upstream.idle_since and self.message:
            self.send(self.message)  # type: ignore[arg-type]  # It is bytes unless it came in pieces.

    def on_connected(self) -> None:
        assert self.message is not None
        self.send(bytes(self.message))

    def on_body(self, piece: bytes, more: bool) -> None:
        self.more = more
        if self.head.length is None:
            piece = as_chunk(piece, more)
        connected = self.upstream is not None and self.upstream.connected
        if self.message is None or (connected and len(self.message) > _MOST_KEPT):
            self.message = None
        else:
            if isinstance(self.message, bytes):
                self.message = bytearray(self.message)
            self.message += piece
        if connected:
            self.send(piece)

    def send(self, data: bytes) -> None:
        upstream = self.upstream
        assert upstream
        self.since = monotonic()
        if not upstream.closed:
            upstream.send(data)
            self.sent += 0 if upstream.closed else len(data)
        if self.more:
            self.request.set_reading(upstream.backlog is None and not upstream.closed)

    def on_flushed(self) -> None:
        self.since = monotonic()
        self.request.set_reading(True)

    # Towards the client

    def on_data(self, data: bytes) -> None:
        if self._reply:
            return self._pass_on(data)
        # The short cut would go over a head that comes in pieces again and again.
        read, data = (read_in_full, self._unread + data) if self._unread else (read_reply, data)
        try:
            while True:
                if (reply := read(data, self._parser)) is None:
                    self._unread = data
                    return
                data, self._unread = data[reply.size :], b""
                if reply.status >= 200:
                    break
                if reply.status == 101:
                    return self._switch(reply, data)
                self._interim += 1
                if self._interim > _MOST_INTERIM:
                    raise BadResponse(f"It sent over {_MOST_INTERIM} interim answers.")
        except BadResponse as error:
            return self._give_up(str(error))

        now, upstream = monotonic(), self.upstream
        self.on_answer(reply.status, now)
        if self.upstream is not upstream:
            return
        if self.added:
            reply.lines += self.added
        if len(data) == reply.expected and self.head.method != "HEAD":
            self._end(reply.keep_alive, now)
            self.request.respond(reply, data)
        else:
            self._begin_answer(reply, data)

    def on_answer(self, status: int, now: float) -> None:
        """The head of the answer has come. It is passed on, unless this lets go of the backend."""

    def _switch(self, reply: Reply, early: bytes) -> None:
        answer = reply.switching(self.head)
        upstream, self.upstream = self.upstream, None
        assert upstream
        self.on_answer(101, monotonic())
        answer.lines += self.added
        Tunnel(self.request, upstream, self.pool, self.leaving_code).open(answer, early)

    def _begin_answer(self, reply: Reply, body: bytes) -> None:
        self._reply, self.message = reply, None
        self._left = 0 if self.head.method == "HEAD" else reply.expected
        if reply.chunked and self._left is None:
            self._chunks = ChunkedDecoder()
        self.request.start(reply)
        self._pass_on(body)

    def _pass_on(self, data: bytes) -> None:
        assert self._reply
        self.since = monotonic()
        rest, last = b"", False
        if self._chunks:
            try:
                data, rest = self._chunks.feed(data)
            except BadMessage as error:
                return self._give_up(str(error))
            last = self._chunks.done
        elif self._left is not None:
            data, rest = data[: self._left], data[self._left :]
            self._left -= len(data)
            last = not self._left
        if last:
            self._end(self._reply.keep_alive and not rest, self.since)
        self.request.write(data, last)
        if self.upstream and self.request.congested:
            self.upstream.set_reading(False)

    def on_writable(self) -> None:
        if self.upstream and self._reply:
            self.since = monotonic()
            self.upstream.set_reading(True)

    def _end(self, reusable: bool = False, now: float = 0.0) -> None:
        """Let go of the backend."""
        upstream, pool = self.upstream, self.pool
        self.upstream = self.request.exchange = None
        pool.load -= 1
        if upstream is None:
            pass
        elif reusable and not (pool.retired or self.more or upstream.backlog or upstream.closed):
            upstream.user = pool
            upstream.idle_since = now
            pool.idle.append(upstream)
        else:
            upstream.discard()

    # Trouble

    def on_lost(self, upstream: Upstream) -> None:
        why = f"{upstream.error or 'It closed the connection'}."
        if self._left is None and not (self._chunks or upstream.error):
            self._end()
            self.request.write(b"", last=True)
        elif self._reply:
            self._give_up(f"Its answer was cut short. {why}")
        else:
            self.on_unanswered(upstream, why, self._may_have_arrived(upstream))

    def _may_have_arrived(self, upstream: Upstream) -> bool:
        if upstream.left_unread and self.head.length == 0 and self.sent <= _READ_WHOLE:
            return False
        return self.sent not in (0, upstream.unreceived)

    def on_unanswered(self, upstream: Upstream, why: str, arrived: bool) -> None:
        """The connection was lost before the head of an answer had come."""
        if arrived or not upstream.idle_since or self.message is None:
            return self._give_up(why)
        self._end()
        self.start(fresh=True)

    def on_sweep(self, now: float) -> None:
        if self._half_closed and now - self.since > _HALF_CLOSED and self.upstream and self.upstream.reading:
            self.request.abort()

    def on_eof(self) -> None:
        self._half_closed = True

    def on_close(self) -> None:
        if self.upstream:
            self._end()

    def on_failure(self, why: str) -> None:
        """The backend has failed this request, which is about to end with 502 or be cut short."""
        logger.warning("A request to %s failed: %s", self.head.raw_path.decode("latin-1")[:200], why)

    def _give_up(self, why: str) -> None:
        self.on_failure(why)
        self._end()
        self.request.fail(502, DETAILS[502])
