"""One serving thread: the connections that it holds, and when it lets go of them.

It keeps a connection between requests only while that is harmless: while its handlers are quick, the connection
is active, and it holds no more than its share. Otherwise the connection goes back to the master.
"""

import math
import os
import socket
import ssl
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic, thread_time

from prefork.config import Settings
from prefork.http.response import refresh_date
from prefork.process import loans
from prefork.process.poller import READ
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import (
    ABSENT,
    AWAITS,
    CROWDED,
    CUTOFF,
    FINAL,
    FINISHED,
    HELD,
    PULSE,
    SPENT,
    THREAD,
    Roster,
    Scoreboard,
)
from prefork.server import expiry
from prefork.server.connection import Connection
from prefork.server.exchange import App
from prefork.server.intake import Intake
from prefork.server.line import Escrow, Line
from prefork.server.space import Space

# Above this mean, passing each request through the master adds about a tenth, and evens out the waiting.
SLOW_HANDLER = 0.0007
_SWEEP = 0.25
_QUIET = 1.0  # a loan that has been idle this long goes back
_PINNED_GRACE = 5.0  # how long a draining lane lets an idle TLS connection send one last request
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


@dataclass
class Site:
    """What the lanes of one worker share."""

    settings: Settings
    worker_id: int
    board: Scoreboard
    roster: Roster
    seat: int
    space: Space
    listeners: list[socket.socket]
    addresses: list[tuple[str, int | None]]  # by listener: a host and port, or a path and None
    queue: socket.socket
    line: socket.socket
    tls: ssl.SSLContext | None
    access_log: Callable[[Connection, int, int, float], None] | None
    on_exit: Callable[[int], None]  # the app called sys.exit
    lanes: "list[Lane]" = field(default_factory=list)


class Lane:
    """A `blocking` lane runs a synchronous app, during which it attends to nothing else."""

    app: App

    def __init__(self, site: Site, index: int, reactor: Reactor, blocking: bool) -> None:
        self.site = site
        self.index = index
        self.reactor = reactor
        self.blocking = blocking
        self.connections: dict[int, Connection] = {}
        self.keeps_loans = index == 0  # Other threads would only contend for the GIL.
        self.mean_cost = 0.0  # how long a request has lately kept others waiting
        self.draining = self.final = False
        self.on_finished: Callable[[], object] = reactor.stop
        self.now = monotonic()  # as of the last sweep

        self.settings, self.roster, self.space = site.settings, site.roster, site.space
        self.access_log, self.orders = site.access_log, site.board.orders
        self.page = page = site.board.lanes[index]
        self.states, self.times = page.states, page.times
        self.published = b""
        self.statuses, self.latency = page.statuses, page.latency
        self.lease = loans.Lease(page, site.board.fd, self._on_lapse)

        self.line = Line(reactor, site.line, page)
        self.intake = Intake(self, [each.dup() for each in site.listeners], site.queue)
        self._escrow = Escrow(self.line, page, index) if site.settings.timeout and not site.tls else None
        self._ticket = loans.first_ticket(site.worker_id, index)
        self._interval = min(_SWEEP, site.settings.timeout / 10 or _SWEEP)
        self._open = False
        self._seen = (0, 0.0, thread_time())  # requests, seconds in them and CPU time, at the last review
        self._recent = (0.0, 0.0)  # requests and their cost, fading
        page.counts[THREAD], page.counts[AWAITS] = threading.get_ident(), not blocking
        site.lanes.append(self)
        self.pulse()
        reactor.call_soon(self._sweep)

    def open(self) -> None:
        self._open = True
        self._publish_load()
        self.intake.open()

    # Connections come and go

    def admit(self, sock: socket.SocketType, listener: int, ticket: int = 0) -> None:
        """Serve a connection: one that the master lends under `ticket`, or else a new one."""
        sock.setblocking(False)
        try:
            peer = sock.getpeername()  # fails if the client has reset it while it waited
            if self.site.tls:
                plain = socket.socket(fileno=sock.detach())
                plain.setblocking(False)
                sock = self.site.tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
            usable = sock.fileno() < self.page.capacity
        except OSError:
            usable = False
        if not usable:
            sock.close()
            if ticket:
                self.line.tell(loans.RELEASE, ticket, listener)
            return self.line.flush()
        conn = self.enter(Connection(self, sock, peer[:2] if type(peer) is tuple else None, listener), ticket)
        if self.site.tls:
            self.pin(conn)
        elif not ticket and self._escrow:
            self._escrow.deposit(conn.fd)
        conn.on_event(READ)
        if not conn.closed:
            conn.rewatch()
            self._have_adopted(conn)
            self.line.flush()
            self._publish_load()

    def enter(self, conn: Connection, ticket: int = 0) -> Connection:
        self._ticket += 1
        conn.ticket = ticket or self._ticket
        conn.adopted = bool(ticket)
        if self.final or not self.settings.keep_alive or self.roster.flags[CROWDED]:
            conn.reusable = False
        self.lease.enter(conn.fd, conn.ticket)
        self.connections[conn.fd] = conn
        return conn

    def pin(self, conn: Connection) -> None:
        """This connection has state that cannot move, so the master has no use for a copy."""
        conn.movable = False
        self._end_escrow(conn)
        if conn.adopted:
            conn.adopted = False
            self.line.tell(loans.RELEASE, conn.ticket, conn.listener)
            self.line.flush()

    def give_back(self, conn: Connection, flush: bool = True) -> None:
        """Return a connection that is awake and between requests."""
        self._have_adopted(conn)
        self.states[conn.fd] = loans.LEAVING
        self._drop(conn, loans.RETURN if conn.used else loans.RETURN_UNUSED)
        if flush:
            self.line.flush()

    def release(self, conn: Connection, reset: bool) -> None:
        """Close a connection for good. Only `Connection.close` calls this."""
        self._end_escrow(conn)
        try:
            if reset:
                conn.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            elif conn.adopted:
                conn.sock.shutdown(socket.SHUT_WR)  # close() says nothing while the master's copy lives
        except OSError:
            pass
        self.states[conn.fd] = loans.ANSWERING
        self._drop(conn, loans.RELEASE if conn.adopted else 0)
        self.line.flush()

    def shed(self, most: int) -> None:
        for conn in [each for each in self.connections.values() if each.resting and each.movable][:most]:
            if conn.wake():
                self.give_back(conn, flush=False)
        self.line.flush()

    def _have_adopted(self, conn: Connection) -> None:
        if conn.movable and not conn.adopted:
            conn.adopted = True
            self.line.tell(loans.ADOPT, conn.ticket, conn.listener, conn.fd)
            self._end_escrow(conn)

    def _end_escrow(self, conn: Connection) -> None:
        if self._escrow and self._escrow.fd == conn.fd:
            self._escrow.withdraw()

    def _drop(self, conn: Connection, notice: int) -> None:
        conn.detach()
        del self.connections[conn.fd]
        fd = conn.sock.detach()
        if notice or self.line.pending:  # A pending notice may carry this descriptor.
            self.line.tell(notice or loans.RELEASE, conn.ticket, conn.listener, fd, close=True)
        else:
            self.states[fd] = loans.FREE
            os.close(fd)
        if self.draining:
            self.reactor.call_soon(self.check_finished)

    def _on_lapse(self, lost: list[int]) -> None:
        refresh_date()
        for fd in lost:
            if conn := self.connections.get(fd):
                self._drop(conn, 0)
        if lost:
            self.line.flush()
            self._publish_load()

    # Judging the load

    def surplus(self) -> int:
        """How many more connections this lane holds than the least loaded of the pool."""
        return len(self.connections) - self.roster.lightest()

    def after_slow_request(self, took: float) -> None:
        if self.blocking and took > loans.LEASE and self.keeps_loans:
            self._review()

    def _publish_load(self) -> None:
        self.page.counts[HELD] = len(self.connections)
        if self.index == 0:
            taking = self._open and not self.draining
            self.roster.loads[self.site.seat] = len(self.connections) if taking else ABSENT
            self.roster.sharing[self.site.seat] = not self.keeps_loans

    def _review(self) -> float:
        """Decide whether to keep loans. Returns the CPU time used since the last review."""
        # While an async request awaits, it is in nobody's way.
        in_the_way = self.times[SPENT] if self.blocking else self.reactor.dispatching
        before, self._seen = self._seen, (self.page.handled, in_the_way, thread_time())
        requests, spent, cpu = (new - old for new, old in zip(self._seen, before, strict=True))
        if requests > 0:
            count, cost = self._recent = (
                self._recent[0] * 0.75 + requests,
                self._recent[1] * 0.75 + (spent if self.blocking else max(spent, cpu)),
            )
            self.mean_cost = cost / count
            self.keeps_loans = self.index == 0 and not self.draining and self.mean_cost < SLOW_HANDLER
        return cpu

    # Time

    def publish(self, request_line: bytes) -> None:
        """Tell the master which request is running."""
        self.published = request_line
        self.page.publish(request_line)

    def pulse(self) -> None:
        """Tell the master that this lane is not hung."""
        self.times[PULSE] = monotonic() + self._interval

    def attend(self, conn: Connection) -> None:
        """Stand in for the sweep, between the writes of a synchronous app that keeps the reactor waiting."""
        now = monotonic()
        if now - self.now >= self._interval:
            attended, self.now = now - self.now, now
            self.pulse()
            if 0 < self.orders[CUTOFF] <= now:
                conn.close()
            elif conn.backlog:
                expiry.check_pace(conn, min(attended, 2 * _SWEEP))

    def _sweep(self) -> None:
        now = monotonic()
        elapsed, self.now = now - self.now, now
        self.pulse()
        refresh_date()
        cpu = self._review()
        self.obey_orders()
        for conn in list(self.connections.values()):
            if not conn.closed:
                self._check(conn, now, min(elapsed, 2 * _SWEEP))
        self.line.flush()
        surplus = self.surplus()
        if cpu > elapsed / 3 and surplus > 2 + len(self.connections) // 8 and not self.site.tls:
            self.shed(surplus // 2)
            self.intake.pause(0.003)  # or they would come straight back
        elif self._open and self.connections:
            self.intake.rotate()
        self._publish_load()
        self.check_finished()
        self.reactor.call_later(self._interval, self._sweep)

    def _check(self, conn: Connection, now: float, attended: float) -> None:
        if conn.resting:
            self._check_resting(conn, now - conn.since)
        elif 0 < self.orders[CUTOFF] <= now:
            conn.close()
        else:
            conn.flush()  # A slow reader frees room long before its socket counts as writable.
            if conn.exchange:
                conn.exchange.on_sweep(now)
            if not (conn.closed or conn.resting):
                expiry.check_pace(conn, attended)

    def _check_resting(self, conn: Connection, idle: float) -> None:
        if conn.movable and not self.final:
            if (idle > min(_QUIET, self.settings.keep_alive) or not self.keeps_loans) and conn.wake():
                self.give_back(conn, flush=False)
            return
        limit = self.settings.keep_alive if conn.used else self.settings.client_timeout
        if self.draining:
            limit = min(limit, loans.LAST_CALL if self.final else _PINNED_GRACE)
            limit = 0 if self.orders[CUTOFF] <= self.now else limit
        if idle >= limit:
            conn.on_event(READ)  # A request may have come while the lane was busy.
            if conn.resting and conn.since <= self.now and conn.wake():
                conn.close()

    # Leaving

    def obey_orders(self) -> None:
        """Begin to drain, if the scoreboard says so."""
        final = bool(self.orders[FINAL])
        if not self.orders[CUTOFF] or (self.draining and final == self.final):
            return
        first, self.draining, self.final, self.keeps_loans = not self.draining, True, final, False
        self.intake.close(keep_queue=final and first and self._open)
        self.intake.queue_ended |= not (final and first and self._open)
        self.now = monotonic()
        for conn in list(self.connections.values()):
            conn.reusable &= conn.movable and not final
            if final and conn.resting and conn.wake():
                conn.resting = True  # It is no longer CLEAN, so the master will not take it only to close it.
            if conn.closed:
                continue
            if conn.resting:
                self._check_resting(conn, self.now - conn.since)
            elif conn.exchange and first:
                conn.exchange.on_drain()
        self.line.flush()
        self._publish_load()
        self.check_finished()
        if (left := self.orders[CUTOFF] - self.now) < math.inf:
            self.reactor.call_later(left, self._cut)

    def _cut(self) -> None:
        for conn in list(self.connections.values()):
            if not conn.resting:
                conn.close()

    def disown(self) -> None:
        """In a forked child: close its copies, without a word to the clients, the master or the shared poller."""
        self.reactor.forget_watches()
        self.intake.close(keep_queue=False)
        if self._escrow:
            self._escrow.close()
        for conn in self.connections.values():
            conn.closed, conn.head, conn.exchange = True, None, None
            conn.sock.close()

    def check_finished(self) -> None:
        idle = not (self.connections or self.line.pending)
        if self.draining and idle and self.intake.queue_ended and not self.page.counts[FINISHED]:
            self.page.counts[FINISHED] = 1
            self.on_finished()
