"""The connections that the master watches: idle ones, and those that it has refused and is about to close."""

import os
import select
import socket
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from time import monotonic

from prefork.lending.refusals import borrowed, peek
from prefork.process.poller import BROKEN, PEER_CLOSED, READ
from prefork.process.reactor import Reactor

_LINGER = 2.0
_ENDED = BROKEN | PEER_CLOSED
_ACTIVE = READ | PEER_CLOSED


class Client:
    """The master's copy of one connection. It is always in just one place: parked, in the ready queue, or lent."""

    __slots__ = ("fd", "left", "listener", "since", "spared", "ticket")

    def __init__(self, fd: int, listener: int) -> None:
        self.fd = fd
        self.listener = listener
        self.ticket = 0  # of its last offer
        self.since = 0.0  # when it was parked, or its request arrived
        self.left = False  # it has closed its side, but its request is one that must not be skipped
        self.spared = False  # it stays in an overloaded queue, to show how long clients wait


_Row = OrderedDict[int, Client]  # by descriptor. Each row has one time limit, so the oldest ends first.


class Parking:
    """`on_request` takes over a connection on which bytes have arrived."""

    def __init__(self, reactor: Reactor, on_request: Callable[[Client], object]) -> None:
        self._reactor = reactor
        self._on_request = on_request
        self._idle, self._unused, self._refused = _Row(), _Row(), _Row()

    def __len__(self) -> int:
        return len(self._idle) + len(self._unused) + len(self._refused)

    @property
    def expecting(self) -> bool:
        """A request may still come."""
        return bool(self._idle or self._unused)

    def park(self, client: Client, used: bool = True) -> None:
        row = self._idle if used else self._unused
        row[client.fd] = client
        client.since = monotonic()
        self._reactor.watch(client.fd, _ACTIVE, partial(self._on_event, row, client))

    def park_all(self, clients: list[Client]) -> None:
        """Some may have their next request already. One look at them all is cheaper than watching each."""
        poller = select.poll()
        for client in clients:
            poller.register(client.fd, _ACTIVE)
        events = dict(poller.poll(0))
        for client in clients:
            if events.get(client.fd) == READ:
                self._on_request(client)
            else:
                self.park(client)

    def refuse(self, client: Client, words: bytes) -> None:
        """Say `words` and hang up, reading on for a while so that no reset overtakes them."""
        with borrowed(client.fd) as sock:
            try:
                sock.send(words)
                sock.shutdown(socket.SHUT_WR)
            except OSError:
                pass
        self._refused[client.fd] = client
        client.since = monotonic()
        self._reactor.watch(client.fd, READ, partial(self._on_refused_event, client.fd))

    def expire(self, keep_alive: float, client_timeout: float, linger: float = _LINGER) -> None:
        now = monotonic()
        for row, limit in ((self._idle, keep_alive), (self._unused, client_timeout), (self._refused, linger)):
            while row and now - next(iter(row.values())).since >= limit:
                self._let_go(row)

    def _let_go(self, row: _Row) -> None:
        """Close the oldest, unless a request has just come on it."""
        fd, client = row.popitem(last=False)
        self._reactor.unwatch(fd)
        if row is self._refused:
            _discard_input(fd)  # or closing would send a reset
            os.close(fd)
        elif peek(fd, 1):
            self._on_request(client)
        else:
            hang_up(fd)

    def _on_event(self, row: _Row, client: Client, events: int) -> None:
        waiting = peek(client.fd, 1) if events & _ENDED else b"?"
        if waiting is None:
            return  # The event belongs to an earlier holder of this number.
        del row[client.fd]
        self._reactor.unwatch(client.fd)
        if waiting:
            self._on_request(client)
        else:
            hang_up(client.fd)

    def _on_refused_event(self, fd: int, _events: int) -> None:
        if not _discard_input(fd):
            del self._refused[fd]
            self._reactor.unwatch(fd)
            os.close(fd)


def _discard_input(fd: int) -> bool:
    """False if no more will come."""
    try:
        return bool(os.read(fd, 1 << 16))
    except OSError as error:
        return isinstance(error, BlockingIOError)


def hang_up(fd: int) -> None:
    """Close for good, although a worker that has not yet learnt of a reclaim may still hold a copy."""
    with borrowed(fd) as sock:
        try:
            sock.shutdown(socket.SHUT_WR)
        except OSError:
            pass
    os.close(fd)
