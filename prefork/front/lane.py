"""A front's lane. Its connections are all pinned, and it counts only the requests that it answers itself."""

import socket
from time import monotonic

from prefork.front.greeting import greet
from prefork.http.answer import Answer
from prefork.http.head import Head
from prefork.lending import messages
from prefork.net.keyring import Keyring
from prefork.net.peer import Address, Peer
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import LanePage
from prefork.server.access import AccessLog
from prefork.server.draining import Stage
from prefork.server.lane import Lane, Site
from prefork.server.meter import Meter
from prefork.server.transport import Transport

_FOR_ITSELF, _FOR_REQUESTS = 64, 4096  # descriptors
_KEPT_ALIVE = (
    7 / 8
)  # of its connections. The rest close after one answer, so that newcomers always have a turn.


class FrontLane(Lane):
    """Its first `secure` listeners speak TLS, with `keyring`."""

    keyring: Keyring | None = None

    def __init__(self, site: Site, reactor: Reactor, secure: int) -> None:
        super().__init__(site, 0, reactor, blocking=False)
        self._secure = secure
        # Each request in flight needs another descriptor here, and one in the master, which has less to spare.
        usable = self.page.capacity - min(_FOR_ITSELF, self.page.capacity // 4)
        self._most = usable - min(usable * 2 // 3, _FOR_REQUESTS)

    def is_full(self) -> bool:
        return len(self.transports) >= self._most

    def admit(self, sock: socket.SocketType, listener: int, ticket: int = 0) -> None:
        if listener < self._secure:
            assert self.keyring
            try:
                sock = self.keyring.wrap(sock)
            except OSError:
                return self.borrower.decline(messages.ABANDONED, listener, ticket) if ticket else None
        super().admit(sock, listener, ticket)

    def enter(
        self, sock: socket.SocketType, address: Address | None, listener: int, ticket: int = 0
    ) -> Transport:
        transport = super().enter(sock, address, listener, ticket)
        transport.pin()
        if len(self.transports) > self._most * _KEPT_ALIVE:
            transport.reusable = False
        greet(self, transport)
        return transport

    @property
    def expecting(self) -> bool:
        """It is stopping, but another request may still begin."""
        emptying = self.draining.stage is Stage.EMPTYING
        return emptying or any(each.session.expecting for each in self.transports.values())


class FrontMeter(Meter):
    """A request that is `passed_on` is counted and logged by its worker, which knows more of it."""

    __slots__ = ("_passed_on",)

    def __init__(self, page: LanePage, access_log: AccessLog | None, passed_on: set[Head]) -> None:
        super().__init__(page, access_log, lambda _took: None)
        self._passed_on = passed_on

    def end(
        self, peer: Peer, head: Head | None, answer: Answer | None, status: int, size: int, began: float
    ) -> float:
        if head and head in self._passed_on:
            self._passed_on.remove(head)
            return monotonic()
        return super().end(peer, head, answer, status, size, began)
