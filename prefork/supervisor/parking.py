"""The connections that the master watches: idle ones, and those that it has refused and is about to close."""

import os
import socket
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from time import monotonic

from prefork.process.poller import BROKEN, PEER_CLOSED, READ
from prefork.process.reactor import Reactor

_LINGER = 2.0

_IDLE, _UNUSED, _REFUSED = range(3)


class Parking:
    """`on_request(fd, listener)` takes over a connection on which bytes have arrived."""

    def __init__(self, reactor: Reactor, on_request: Callable[[int, int], object]) -> None:
        self._reactor = reactor
        self._on_request = on_request
        # By descriptor: when it came, and from which listener. Each has one time limit, so the oldest ends first.
        self._rows: list[OrderedDict[int, tuple[float, int]]] = [OrderedDict() for _ in range(3)]

    def __len__(self) -> int:
        return sum(map(len, self._rows))

    @property
    def expecting(self) -> bool:
        """A request may still come."""
        return bool(self._rows[_IDLE] or self._rows[_UNUSED])

    def park(self, fd: int, listener: int, used: bool) -> None:
        row = self._rows[_IDLE if used else _UNUSED]
        row[fd] = (monotonic(), listener)
        self._reactor.watch(fd, READ | PEER_CLOSED, partial(self._on_event, row, fd))

    def refuse(self, fd: int, words: bytes) -> None:
        """Say `words` and hang up, reading on for a while so that no reset overtakes them."""
        with _borrowed(fd) as sock:
            try:
                sock.send(words)
                sock.shutdown(socket.SHUT_WR)
            except OSError:
                pass
        self._rows[_REFUSED][fd] = (monotonic(), 0)
        self._reactor.watch(fd, READ, partial(self._discard, fd))

    def expire(self, keep_alive: float, client_timeout: float) -> None:
        now = monotonic()
        for row, limit in zip(self._rows, (keep_alive, client_timeout, _LINGER), strict=True):
            while row and now - next(iter(row.values()))[0] >= limit:
                self._let_go(row)

    def make_room(self, count: int) -> None:
        """Close the connections that will be missed least."""
        for row in reversed(self._rows):
            while row and count > 0:
                count -= self._let_go(row)

    def _let_go(self, row: OrderedDict[int, tuple[float, int]]) -> bool:
        """Close the oldest, unless a request has just come on it."""
        fd, (_, listener) = row.popitem(last=False)
        self._reactor.unwatch(fd)
        if row is not self._rows[_REFUSED] and _peek(fd):
            self._on_request(fd, listener)
            return False
        hang_up(fd)
        return True

    def _on_event(self, row: OrderedDict[int, tuple[float, int]], fd: int, events: int) -> None:
        ended = events & (BROKEN | PEER_CLOSED)
        if ended and (waiting := _peek(fd)) is None:
            return  # The event belongs to an earlier holder of this number.
        _, listener = row.pop(fd)
        self._reactor.unwatch(fd)
        if ended and not waiting:
            hang_up(fd)
        else:
            self._on_request(fd, listener)

    def _discard(self, fd: int, _events: int) -> None:
        try:
            if os.read(fd, 1 << 16):
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        del self._rows[_REFUSED][fd]
        self._reactor.unwatch(fd)
        os.close(fd)


class _borrowed:
    """A socket object for a descriptor that stays open afterwards."""

    def __init__(self, fd: int) -> None:
        self._sock = socket.SocketType(fileno=fd)

    def __enter__(self) -> socket.SocketType:
        self._sock.setblocking(False)
        return self._sock

    def __exit__(self, *_: object) -> None:
        self._sock.detach()


def _peek(fd: int) -> bytes | None:
    """Empty if the client has gone, and None if it is merely silent."""
    with _borrowed(fd) as sock:
        try:
            return sock.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return None
        except OSError:
            return b""


def hang_up(fd: int) -> None:
    """Close for good, although a worker that has not yet learnt of a reclaim may still hold a copy."""
    with _borrowed(fd) as sock:
        try:
            sock.shutdown(socket.SHUT_WR)
        except OSError:
            pass
    os.close(fd)
