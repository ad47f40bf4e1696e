"""The front's app: it relays each request to the workers, on a socket pair whose other end the master lends them.

To a worker a pair is a client like any other. It waits in the same queue, is refused by the same rules, and is
seen to leave, because the front does to the pair what the real client does to the front.
"""

import math
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from prefork.http.h1.fields import FieldParser
from prefork.http.head import Head
from prefork.net.peer import Peer
from prefork.process.reactor import Reactor
from prefork.proxy import addresses
from prefork.proxy.headers import Inward
from prefork.proxy.pool import PairPool, Pool
from prefork.proxy.relay import Relay
from prefork.proxy.sticky import Sticky
from prefork.proxy.upstream import Upstream
from prefork.server.fronted import NOTE, write_note
from prefork.server.request import Request

ANY_SLOT = 0  # Without --sticky there is one desk for all.

_INWARD = Inward(stays=NOTE.__eq__)


def _head_for_worker(head: Head, peer: Peer) -> bytes:
    """With the note last."""
    if not peer.note:
        peer.note = write_note(peer, http2=head.version == "2")
    if head.version == "1.0":
        host, port = peer.server
        start = b"1.0\r\nConnection: keep-alive"
        lines = _INWARD.lines(head, addresses.join(host, port).encode() if port else b"localhost")
    else:
        start, lines = b"1.1", _INWARD.lines(head)
    return b"%b %b HTTP/%b\r\n%b%b\r\n" % (head.method.encode(), head.target, start, lines, peer.note)


class Forwarder:
    """`lend` takes over the far end of a pair, for the desk of a slot."""

    def __init__(self, reactor: Reactor, sticky: str | None, lend: Callable[[int, int], object]) -> None:
        # The requests that a worker or the master will count, so that the front must not.
        self.passed_on: set[Head] = set()
        self.closed = False  # the workers have been told to stop
        self._reactor = reactor
        self._lend = lend
        self._parser = FieldParser()
        self._sticky = Sticky(sticky) if sticky else None
        self._pools: dict[bytes, PairPool] = {}  # by the label of a slot
        self.set_slots([ANY_SLOT])
        self._only = self._pools[b"%d" % ANY_SLOT]

    def set_slots(self, slots: list[int]) -> None:
        wanted = {b"%d" % slot: slot for slot in slots}
        for label in self._pools.keys() - wanted:
            self._pools.pop(label).retire()
        for label, slot in wanted.items():
            self._pools.setdefault(label, _Pairs(self._reactor, partial(self._new_pair, slot)))

    def serve(self, request: Request) -> None:
        if self.closed:
            return request.tell(503, "The server is stopping.", (b"retry-after", b"1"))
        head = request.head
        pool, added = self._find_slot(self._sticky, request) if self._sticky else (self._only, b"")
        ride = _Ride(request, pool, _head_for_worker(head, request.peer), self._parser, added)
        ride.passed_on = self.passed_on
        ride.start()
        if not (request.over or request.more):  # It is over if there was no descriptor for a pair.
            self.passed_on.add(head)

    def _find_slot(self, sticky: Sticky, request: Request) -> tuple[PairPool, bytes]:
        """The visitor's, and any header line that will bring them back to it."""
        client, scheme = request.peer.origin(request.head)
        pools = self._pools
        if pool := sticky.find(request.head, client[0] if client else None, pools):
            return pool, b""
        label = min(pools, key=lambda each: pools[each].load)
        pools[label] = pools.pop(label)  # Among equals, each has its turn.
        return pools[label], sticky.claim(label, scheme)

    def _new_pair(self, slot: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._lend(slot, theirs.detach())
        return ours

    def sweep(self, now: float) -> None:
        for pool in self._pools.values():
            pool.sweep(now)

    def close(self) -> None:
        self.closed = True
        for pool in self._pools.values():
            pool.retire()


class _Pairs(PairPool):
    """The master and the workers close no pair for being idle, so an old one is as safe as a new one."""

    def __init__(self, reactor: Reactor, supply: Callable[[], socket.SocketType]) -> None:
        super().__init__(reactor, supply)
        self.safe_idle = math.inf

    def note_idle_limit(self, seconds: float) -> None:
        pass


class _Ride(Relay):
    """One request's way through a pair."""

    batches = True
    leaving_code = 1012  # "service restart", as a worker says with no front
    passed_on: set[Head]
    _client_ended = False

    def on_body(self, piece: bytes, more: bool) -> None:
        """Until the body is whole or answered, the request is the front's to count: only it knows why one ends."""
        if not more:
            self.passed_on.add(self.head)
        if piece and self.sent:  # A body that a pair has begun to take is never sent again.
            self.message = None
        super().on_body(piece, more)

    def on_answer(self, status: int, now: float) -> None:
        self.passed_on.add(self.head)

    def on_eof(self) -> None:
        """The worker decides what to make of a client that has closed its side, as it would with no front."""
        self._client_ended = True
        if not (upstream := self.upstream) or upstream.closed or upstream.backlog:
            return
        if not self.sent:  # It goes later in this turn.
            return self.pool.reactor.call_soon(self.on_eof)
        self.pool.load -= 1
        self.pool = Pool(self.pool.reactor)  # The pair is of no use to another request.
        self.pool.retire()
        with suppress(OSError):
            upstream.sock.shutdown(socket.SHUT_WR)

    def on_flushed(self) -> None:
        super().on_flushed()
        if self._client_ended:
            self.on_eof()

    def on_unanswered(self, upstream: Upstream, why: str, arrived: bool) -> None:
        if self._client_ended:
            self.request.abort()  # It was dropped because its client had left.
        else:
            super().on_unanswered(upstream, why, arrived)

    def on_failure(self, why: str) -> None:
        """A worker that has died or given up has been logged, and has not counted the request."""
        if self.upstream and not self.upstream.closed:
            super().on_failure(why)  # Only the front knows that it has refused an answer.
        if not self.request.answering:
            self.passed_on.discard(self.head)
