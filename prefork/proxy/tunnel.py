"""A WebSocket after its handshake. Bytes pass both ways unchanged.

The backend's frames are counted off, so that a worker that is leaving can put a close frame between two of them.
"""

from time import monotonic

from prefork.http.answer import Answer
from prefork.proxy.pool import Pool
from prefork.proxy.upstream import Upstream
from prefork.server.request import Exchange, Request

_CLOSE = b"\x88\x02"  # a frame that holds only a code
_LAST_WORDS = 2.0  # how long the two sides have to finish closing
_EXTENDED_LENGTH = {126: 2, 127: 8}


class Frames:
    """Where a stream of unmasked frames divides."""

    def __init__(self) -> None:
        self._header = b""
        self._left = 0

    def advance(self, data: bytes, to_boundary: bool = False) -> int:
        """Pass over `data`, or only as far as the end of the current frame. Returns how far that was."""
        at = 0
        while at < len(data) and not (to_boundary and self.at_boundary):
            if self._left:
                step = min(self._left, len(data) - at)
                self._left -= step
                at += step
                continue
            header = self._header + data[at : at + 10]
            extra = _EXTENDED_LENGTH.get(header[1] & 127, 0) if len(header) > 1 else 0
            if len(header) < 2 + extra:
                self._header = header
                return len(data)
            at += 2 + extra - len(self._header)
            self._header = b""
            self._left = int.from_bytes(header[2 : 2 + extra]) if extra else header[1] & 127
        return at

    @property
    def at_boundary(self) -> bool:
        return not (self._header or self._left)


class Tunnel(Exchange):
    """It takes over `upstream`, and the request's place in the backend's load."""

    def __init__(self, request: Request, upstream: Upstream, pool: Pool, leaving_code: int) -> None:
        self._request = request
        self._upstream = upstream
        self._pool = pool
        self._goodbye = _CLOSE + leaving_code.to_bytes(2)
        self._frames = Frames()
        self._open = True
        self._leaving = self._said_goodbye = False
        self._deadline: float | None = None
        upstream.user = self

    def open(self, answer: Answer, early: bytes) -> None:
        self._request.switch(answer, self)
        if self._open:
            self._leaving = self._request.leaving
            self.on_data(early)

    # From the client

    def on_body(self, piece: bytes, more: bool) -> None:
        if not self._upstream.closed:
            self._upstream.send(piece)
            self._request.set_reading(self._upstream.backlog is None)

    def on_flushed(self) -> None:
        self._request.set_reading(True)

    def on_eof(self) -> None:
        self._hang_up()

    def on_close(self) -> None:
        if self._open:
            self._open = False
            self._pool.load -= 1
            self._upstream.discard()

    # From the backend

    def on_data(self, data: bytes) -> None:
        if self._said_goodbye:
            return
        size = self._frames.advance(data, to_boundary=self._leaving)
        if self._leaving and self._frames.at_boundary:
            # The client answers with a close frame of its own, which tells the backend.
            data, self._said_goodbye = data[:size] + self._goodbye, True
            self._deadline = monotonic() + _LAST_WORDS
        if data:
            self._request.send(data)
        if self._open and self._request.congested:
            self._upstream.set_reading(False)

    def on_writable(self) -> None:
        self._upstream.set_reading(True)

    def on_lost(self, upstream: Upstream) -> None:
        self._hang_up()

    def on_connected(self) -> None:
        pass

    # Leaving

    def on_drain(self) -> None:
        self._leaving = True
        self.on_data(b"")

    def on_sweep(self, now: float) -> None:
        if self._deadline is not None and now > self._deadline:
            self._hang_up()

    def _hang_up(self) -> None:
        self.on_close()
        self._request.hang_up()
