"""One serving thread: the connections that it holds, and when it lets go of them.

It keeps a connection between requests only while that is harmless: while its handlers are quick, the connection
is active, and it holds no more than its share. Otherwise the connection goes back to the master.

No request has a timer of its own. A sweep, a few times a second, deals with everything that depends on time.
"""

import math
import os
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from prefork.config import Settings
from prefork.http.h1.fields import FieldParser
from prefork.lending import messages, refusals
from prefork.lending.borrower import Borrower, Seat
from prefork.lending.intake import Intake
from prefork.lending.load import Load
from prefork.lending.refusals import Cause
from prefork.lending.table import DIRTY, LEASE, unanswered
from prefork.net.peer import Address, Endpoint, Peer, TrustedProxies
from prefork.net.space import Space
from prefork.process.poller import READ
from prefork.process.reactor import Reactor
from prefork.process.roster import CROWDED
from prefork.process.scoreboard import AWAITS, CUTOFF, FINAL, FINISHED, PULSE, THREAD
from prefork.server.access import AccessLog
from prefork.server.draining import Draining, Event, Stage
from prefork.server.http1 import Http1Session
from prefork.server.meter import Meter
from prefork.server.request import App
from prefork.server.transport import Transport

_SWEEP = 0.25
_QUIET = 1.0  # a loan that has been idle this long goes back
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


@dataclass
class Site:
    """What the lanes of one worker share."""

    settings: Settings
    seat: Seat
    space: Space
    listeners: list[socket.socket]
    addresses: list[Endpoint]  # by listener
    fronted: bool = False  # every connection is a front's
    access_log: AccessLog | None = None
    lanes: "list[Lane]" = field(default_factory=list)


class Lane:
    """A `blocking` lane runs a synchronous app, during which it attends to nothing else. Its maker gives it `app`."""

    app: App

    def __init__(self, site: Site, index: int, reactor: Reactor, blocking: bool) -> None:
        seat, settings = site.seat, site.settings
        self.site = site
        self.settings = settings
        self.index = index
        self.reactor = reactor
        self.blocking = blocking
        self.page = page = seat.board.lanes[index]
        self.transports: dict[int, Transport] = {}
        self.on_finished: Callable[[], object] = reactor.stop

        self.draining = Draining()
        self.load = Load(seat, index, reactor, blocking, self._count_in_hand)
        self.meter = Meter(page, site.access_log, self._after_slow_request)
        self.field_parser = FieldParser()
        self.borrower = Borrower(seat, index, reactor, self._on_lapse, escrow=bool(settings.timeout))
        first = site.lanes[0].intake if site.lanes else None
        self.intake: Intake = Intake(self, seat, [each.dup() for each in site.listeners], first)

        self._orders = seat.board.orders
        self.proxies = TrustedProxies(settings.trusted_proxy)
        self._interval = min(_SWEEP, settings.timeout / 10 or _SWEEP)
        self._swept_at = monotonic()
        page.counts[THREAD], page.counts[AWAITS] = threading.get_ident(), not blocking
        site.lanes.append(self)
        self.pulse()
        reactor.call_soon(self._sweep)

    def open(self) -> None:
        if self.draining.advance(Event.GO):
            self.load.open()
            self.intake.open()

    # Connections come

    def is_full(self) -> bool:
        return False  # The intake watches its descriptors, and the master takes idle connections off it.

    def admit(self, sock: socket.SocketType, listener: int, ticket: int = 0) -> None:
        """Serve a connection: one that the master lends under `ticket`, or else a new one."""
        sock.setblocking(False)
        try:
            address = sock.getpeername()  # fails if the client has reset it while it waited
            usable = sock.fileno() < self.page.capacity
        except OSError:
            usable = False
        if not usable:
            if ticket:
                self.borrower.decline(messages.ABANDONED, listener, ticket)
            else:
                self.note_abandoned(sock.fileno())
            return sock.close()
        transport = self.enter(sock, address[:2] if type(address) is tuple else None, listener, ticket)
        if not (ticket or self.site.seat.master_has_room):
            transport.pin()
            transport.reusable = False
        transport.on_event(READ)
        if not transport.closed:
            transport.rewatch()
            self.share(transport)

    def enter(
        self, sock: socket.SocketType, address: Address | None, listener: int, ticket: int = 0
    ) -> Transport:
        site = self.site
        peer = Peer(address, site.addresses[listener], "http", self.proxies)
        loan = self.borrower.enter(sock.fileno(), listener, ticket)
        transport = self.transports[loan.fd] = Transport(
            self, sock, loan, peer, site.space if self.blocking else None
        )
        transport.session = Http1Session(self, transport)
        if self.draining.final or not self.settings.keep_alive or site.seat.roster.flags[CROWDED]:
            transport.reusable = False
        return transport

    def share(self, transport: Transport) -> None:
        """See that the master has a copy of a connection that outlives its first request or turn."""
        self.borrower.share(transport.loan)
        self._report()

    # Connections go

    def note_abandoned(self, fd: int) -> None:
        """Its client has reset it, so any request that waits on it will not be run."""
        if refusals.log_unread(fd, Cause.CLIENT_LEFT):
            self.page.refusals[Cause.CLIENT_LEFT] += 1

    def give_back(self, transport: Transport, report: bool = True) -> None:
        """Return a connection that is awake and between requests."""
        self._drop(transport)
        self.borrower.give_back(transport.loan, transport.used)
        if report:
            self._report()

    def release(self, transport: Transport, reset: bool) -> None:
        """Close a connection for good. Only `Transport.close` calls this."""
        try:
            if reset:
                transport.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            elif transport.loan.copied:
                transport.sock.shutdown(socket.SHUT_WR)  # close() says nothing while the master's copy lives
        except OSError:
            pass
        self._drop(transport)
        self.borrower.release(transport.loan)
        self._report()

    def shed(self, most: int) -> None:
        idle = [each for each in self.transports.values() if each.resting and each.loan.movable]
        for transport in idle[:most]:
            if transport.wake():
                self.give_back(transport, report=False)
        self._report()

    def hand_over(self, transport: Transport) -> socket.socket:
        """The app takes the socket, and neither the lane nor the master has any more to do with it."""
        sock = socket.socket(fileno=os.dup(transport.fd))
        transport.pin()
        self._drop(transport)
        self.borrower.release(transport.loan)
        self._report()
        sock.setblocking(True)
        return sock

    def _on_lapse(self, lost: list[int]) -> None:
        for fd in lost:
            if transport := self.transports.get(fd):
                self._drop(transport)
                self.borrower.forget(transport.loan)
        if lost:
            self._report()

    def _drop(self, transport: Transport) -> None:
        transport.detach()
        transport.sock.detach()
        del self.transports[transport.fd]
        if self.draining.begun:
            self.reactor.call_soon(self._check_finished)

    def _report(self) -> None:
        self.borrower.flush()
        if len(self.transports) != self.load.held:
            self.load.publish(len(self.transports))

    # Time

    def pulse(self) -> None:
        """Tell the master that this lane is not hung."""
        self.page.times[PULSE] = monotonic() + self._interval

    def _after_slow_request(self, took: float) -> None:
        if not self.blocking:
            self.pulse()  # One turn of a busy loop can be long, although no request is stuck.
            self.load.inner_queue.note_slow_answer(took)
        elif took > LEASE and self.load.keeps_loans:
            self.load.review()
            self.load.publish(len(self.transports))

    def _count_in_hand(self, age: float) -> int:
        """Requests that are unanswered after at least this long."""
        if not age:
            return self.page.table().count(DIRTY)
        before = monotonic() - age
        return sum(
            self.transports[fd].since < before for fd in unanswered(self.page) if fd in self.transports
        )

    def attend(self, transport: Transport) -> None:
        now = monotonic()
        if now - self._swept_at >= self._interval:
            attended = self._begin_sweep(now)
            if 0 < self._orders[CUTOFF] <= now:
                transport.close()
            elif transport.backlog:
                transport.session.on_sweep(now, attended)
            for other in list(self.transports.values()):
                if other is not transport and not other.closed:
                    other.flush()  # The app may stream for ever, and earlier answers must not wait for its end.

    def _begin_sweep(self, now: float) -> float:
        """Returns the time for which clients have been attended to since the last."""
        attended, self._swept_at = min(now - self._swept_at, 2 * _SWEEP), now
        self.pulse()
        self.site.space.review(attended)
        return attended

    def _sweep(self) -> None:
        now, load = monotonic(), self.load
        load.review(lateness=now - self._swept_at - self._interval)
        attended = self._begin_sweep(now)
        self.has_new_orders()
        for transport in list(self.transports.values()):
            if not transport.closed:
                self._check(transport, now, attended)
        self.borrower.flush()
        load.publish(len(self.transports))
        if load.busy > 1 / 3 and (surplus := load.surplus()) > 2 + load.held // 8:
            self.shed(surplus // 2)
            self.intake.pause(0.003)  # or they would come straight back
        elif self.draining.stage is Stage.OPEN and self.transports:
            self.intake.rotate()
        self._check_finished()
        self.reactor.call_later(self._interval, self._sweep)

    def _check(self, transport: Transport, now: float, attended: float) -> None:
        if transport.resting:
            self._check_resting(transport, now)
        elif now >= self.draining.cutoff:
            transport.close()
        else:
            transport.flush()  # A slow reader frees room long before its socket counts as writable.
            if not (transport.closed or transport.resting):
                transport.session.on_sweep(now, attended)

    def _check_resting(self, transport: Transport, now: float) -> None:
        settings, idle = self.settings, now - transport.since
        if transport.loan.movable and not self.draining.final:
            if (idle > min(_QUIET, settings.keep_alive) or not self.load.keeps_loans) and transport.wake():
                self.give_back(transport, report=False)
        elif idle >= self.draining.idle_limit(
            settings.keep_alive if transport.used else settings.client_timeout, now
        ):
            transport.on_event(READ)  # A request may have come while the lane was busy.
            if transport.resting and transport.since <= now and transport.wake():
                transport.close()

    # Leaving. The stages are in `draining`.

    def has_new_orders(self) -> bool:
        """Obey the orders on the scoreboard, if there are any that are new."""
        if not self._orders[CUTOFF]:
            return False
        draining, first = self.draining, not self.draining.begun
        draining.cutoff = self._orders[CUTOFF]
        if not draining.advance(Event.STOP if self._orders[FINAL] else Event.LEAVE):
            return False
        self.load.leave()
        self.intake.close(keep_queue=draining.stage is Stage.EMPTYING)
        now = monotonic()
        for transport in list(self.transports.values()):
            transport.reusable &= transport.loan.movable and not draining.final
            if draining.final and transport.resting and transport.wake():
                transport.rest()  # This time pinned, so that the master will not take it only to close it.
            if transport.closed:
                continue
            if transport.resting:
                self._check_resting(transport, now)
            elif first:
                transport.session.on_drain()
        self._report()
        self._check_finished()
        if draining.cutoff < math.inf:
            self.reactor.call_later(draining.cutoff - now, self._cut)
        return True

    def on_queue_ended(self) -> None:
        self.draining.advance(Event.QUEUE_ENDED)
        self._check_finished()

    def _cut(self) -> None:
        for transport in list(self.transports.values()):
            if not transport.resting:
                transport.close()

    def _check_finished(self) -> None:
        if not self.transports and self.borrower.settled and self.draining.advance(Event.EMPTY):
            self.page.counts[FINISHED] = 1
            self.on_finished()

    def disown(self) -> None:
        """In a forked child: close its copies, without a word to the clients, the master or the shared poller."""
        self.reactor.forget_watches()
        self.intake.close()
        self.borrower.disown()
        for transport in self.transports.values():
            transport.closed = True
            transport.sock.close()
            transport.session.on_disowned()
