"""One request's way to a backend, and its answer's way back. Each side is read only while the other keeps up.

When a backend fails, the request goes to another

    always              if none of it arrived: no connection was made, or the backend had closed it first
    if idempotent       if it may have arrived, and its body was small enough to keep
    never               once the answer has begun
"""

from time import monotonic

from prefork.http.errors import BadMessage, BadResponse
from prefork.http.h1.chunked import ChunkedDecoder
from prefork.http.h1.fields import FieldParser
from prefork.http.h1.reader import MAX_HEAD
from prefork.proxy.balance import FADING
from prefork.proxy.headers import Reply, as_chunk
from prefork.proxy.service import CONNECT_TIMEOUT, Backend
from prefork.proxy.tunnel import Tunnel
from prefork.proxy.upstream import Upstream
from prefork.server.request import Exchange, Request

IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})

_MOST_KEPT = 256 << 10
_MOST_FAILURES = 3  # so that a request that kills backends cannot kill them all
_MOST_INTERIM = 1000
_HALF_CLOSED = 0.5  # how long a silent backend is waited for, for a client that has probably gone

_DETAILS = {
    502: "The backend did not give a valid answer.",
    503: "No backend is available.",
    504: "The backend did not answer in time.",
}


class Relay(Exchange):
    """Most requests never change most of this, so the class holds the first values."""

    upstream: Upstream | None = None
    sent = 0  # bytes that `upstream` has taken

    _unread = b""  # the start of the answer's head
    _reply: Reply | None = None
    _left: int | None = 0  # of the answer's body; None if only its end will tell
    _chunks: ChunkedDecoder | None = None
    _tried: tuple[Backend, ...] = ()
    _interim = 0  # answers with a 1xx status, which are dropped
    _failures = 0
    _verdict = 503
    _half_closed = False
    _moved = 0

    def __init__(self, request: Request, backend: Backend, message: bytes, parser: FieldParser) -> None:
        self.request = request
        self.head = request.head
        self.more = request.more  # of the request's body is to come
        self.backend = backend
        self.message: bytes | bytearray | None = (
            message  # all of the request so far; None if too long to keep
        )
        self.since = monotonic()  # when the backend was last asked for something, or heard from
        self._parser = parser
        request.exchange = self
        backend.load += 1

    # Towards the backend

    def connect(self) -> None:
        self.sent = 0
        try:
            self.upstream = Upstream(self.backend.service.reactor, self.backend.address, self)
        except OSError:
            self._end()
            return self.request.fail(503, "The proxy has run out of file descriptors.")
        if self.more:
            self.request.set_reading(False)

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
        if not upstream.closed:
            self.sent += len(data)
        if self.more:
            self.request.set_reading(upstream.backlog is None and not upstream.closed)

    def on_flushed(self) -> None:
        self.since = monotonic()
        self.request.set_reading(True)

    # Towards the client

    def on_data(self, data: bytes) -> None:
        if self._reply:
            return self._pass_on(data)
        body, self._unread = self._unread + data, b""
        try:
            while True:
                end = body.find(b"\r\n\r\n", 0, MAX_HEAD) + 4
                if end < 4:
                    return self._wait_for_head(body)
                reply, body = Reply(body[:end], self._parser), body[end:]
                if reply.status >= 200:
                    break
                if reply.status == 101:
                    return self._switch(reply, body)
                self._interim += 1
                if self._interim > _MOST_INTERIM:
                    raise BadResponse(f"It sent over {_MOST_INTERIM} interim answers.")
        except BadResponse as error:
            return self._give_up(str(error))

        backend, now = self.backend, monotonic()
        if reply.status < 500:  # Failing quickly is no merit.
            took = now - self.since
            backend.pace += (took - backend.pace) * FADING if backend.pace else took
            if took > backend.service.slow or backend.strikes:
                backend.service.judge(backend, took, now)
        if backend.failures or backend.aside:
            backend.note_success()

        if len(body) == reply.length and self.head.method != "HEAD":
            self._end(reply.keep_alive, now)
            self.request.respond(reply.answer, body)
        else:
            self._begin_answer(reply, body)

    def _wait_for_head(self, data: bytes) -> None:
        if len(data) >= MAX_HEAD:
            raise BadResponse("The head of its answer is over the limit of 64K.")
        if not b"HTTP/1.".startswith(data[:7]):
            raise BadResponse("Its answer is not HTTP/1.")
        self._unread = data

    def _switch(self, reply: Reply, early: bytes) -> None:
        answer = reply.switching(self.head)
        upstream, self.upstream = self.upstream, None
        assert upstream
        self.backend.note_success()
        Tunnel(self.request, upstream, self.backend).open(answer, early)

    def _begin_answer(self, reply: Reply, body: bytes) -> None:
        self._reply, self.message = reply, None
        self._left = 0 if self.head.method == "HEAD" else reply.length
        if reply.chunked and self._left is None:
            self._chunks = ChunkedDecoder()
        self.request.start(reply.answer)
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
        upstream, backend = self.upstream, self.backend
        self.upstream = self.request.exchange = None
        backend.load -= 1
        if upstream is None:
            pass
        elif reusable and backend.listed and not (self.more or upstream.backlog or upstream.closed):
            upstream.user = backend
            upstream.idle_since = now
            backend.idle.append(upstream)
        else:
            upstream.discard()

    # Trouble

    def on_lost(self, upstream: Upstream) -> None:
        why = f"{upstream.error or 'It closed the connection'}."
        arrived = self.sent not in (0, upstream.unreceived)
        if self._left is None and not (self._chunks or upstream.error):
            self._end()
            self.request.write(b"", last=True)
        elif self._reply:
            self._give_up(f"Its answer was cut short. {why}")
        elif not upstream.connected:
            self.backend.note_failure(why, reachable=False)
            self._retry()
        elif not upstream.idle_since or self._unread:
            self._fail(502, why, arrived)
        elif not arrived or self.head.method in IDEMPOTENT:
            # A backend may close an idle connection at any moment, so this is not held against it.
            self.backend.note_idle_limit(upstream.idle_for())
            self._retry(last_resort=self.backend)
        else:
            self._give_up(why)

    def on_sweep(self, now: float) -> None:
        upstream = self.upstream
        assert upstream
        if upstream.moved != self._moved:
            self._moved, self.since = upstream.moved, now
        silence, timeout = now - self.since, self.backend.service.timeout
        if self._half_closed and silence > _HALF_CLOSED and upstream.reading:
            self.request.abort()
        elif not upstream.connected:
            if silence > min(timeout, CONNECT_TIMEOUT):
                self.backend.note_failure("It does not accept connections.", reachable=False)
                self._verdict = 504
                self._retry()
        elif silence <= timeout or not upstream.reading or (self.more and not upstream.backlog):
            pass  # If anyone is late, it is the client.
        elif not self._reply:
            self._fail(504, f"It was silent for {timeout:g}s (--backend-timeout).")
        elif self._left:
            self._give_up(f"Its answer stalled for {timeout:g}s (--backend-timeout).")

    def on_eof(self) -> None:
        self._half_closed = True

    def on_close(self) -> None:
        if self.upstream:
            self._end()

    def _fail(self, status: int, why: str, arrived: bool = True) -> None:
        self.backend.note_failure(why, reachable=True)
        self._verdict = status
        self._failures += 2 if status == 504 else 1
        if self._failures >= _MOST_FAILURES or (arrived and self.head.method not in IDEMPOTENT):
            self.message = None
        self._retry()

    def _retry(self, last_resort: Backend | None = None) -> None:
        """On a new connection, as the backend's others may be as stale as the last."""
        backend = self.backend.service.choose_another((*self._tried, self.backend)) or last_resort
        if not last_resort:
            self._tried += (self.backend,)
        self._end()
        if backend is None or self.message is None:
            status = 502 if last_resort else self._verdict
            return self.request.fail(status, _DETAILS[status])
        self.backend, self.since, self._unread, self._moved = backend, monotonic(), b"", 0
        self.request.exchange = self
        backend.load += 1
        self.connect()

    def _give_up(self, why: str) -> None:
        self.backend.note_failure(why, reachable=True)
        self._end()
        self.request.fail(502, _DETAILS[502])
