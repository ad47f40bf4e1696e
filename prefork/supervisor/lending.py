"""The master's side of lending, for one pool. It keeps a copy of every connection that outlives a request.

Each is parked (`parking`), waiting (`ready_queue`) or lent. While any is waiting or lent, or clients are
connecting, the desk looks round every few milliseconds; otherwise it sleeps. It reads no request.
"""

import itertools
import os
import select
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from prefork.http.response import parting_words
from prefork.log import logger
from prefork.process import descriptors, loans
from prefork.process.listeners import Listener
from prefork.process.poller import READ
from prefork.process.reactor import Cancellable
from prefork.process.scoreboard import BACKLOG, BEAT, CROWDED, ESCROW, SEATS_USED, LanePage, Roster
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.parking import Parking, hang_up
from prefork.supervisor.ready_queue import ReadyQueue
from prefork.supervisor.records import Phase

_TICK = 0.002
_SLOW_TICK = 0.25
_LONG_PATIENCE = 0.05  # before reclaiming, when no other worker is free to gain by it
_MOST_PER_TICK = 256
_SPARE = 96  # descriptors that connections may not use, besides those that each worker costs


@dataclass
class _Borrower:
    child: Child
    line: socket.socket
    seat: int
    escrows: dict[int, socket.socket] = field(default_factory=dict)


class Desk:
    """Workers accept from `listeners` themselves. With `shared` off they get only what is passed to `admit`."""

    def __init__(
        self, supervisor: Supervisor, pool: str, listeners: list[Listener], shared: bool = True
    ) -> None:
        self.listeners = listeners
        self.refused = 0  # requests that the master answered with 503
        self.queue = ReadyQueue()
        self.parking = Parking(supervisor.reactor, self._enqueue)
        self._supervisor = supervisor
        self._reactor = supervisor.reactor
        self._pool = pool
        self._addresses = [each.endpoint() for each in listeners]
        self._accepting = listeners if shared else []
        self._tls = shared and bool(supervisor.settings.certfile)
        self._lent = self.queue.lent
        self._roster = Roster.create()
        self._borrowers: dict[int, _Borrower] = {}
        self._knocking = select.poll()
        self._timer: Cancellable | None = None
        self._dozing = False  # the timer is set for later than usual
        self._knocked = self._stopping = False
        self._complained = 0.0
        for listener in self._accepting:
            self._knocking.register(listener.sock, select.POLLIN)
        self._watch_listeners()
        self._slow_tick()
        supervisor.stranded.append(self._is_stranded)
        supervisor.on("fork", self._on_fork)
        supervisor.on("exit", self._on_exit)
        supervisor.on("draining", lambda _child: self._reactor.call_later(_TICK, self.queue.nudge))
        supervisor.on("stopping", self._on_stopping)
        supervisor.on("stopped", self._on_stopped)

    @property
    def connections(self) -> int:
        """Those that the master has a copy of."""
        return len(self.parking) + len(self._lent) + self.queue.unoffered

    def admit(self, fd: int, listener: int = 0) -> None:
        """Take over a new connection."""
        os.set_blocking(fd, False)
        self.parking.park(fd, listener, used=False)

    # Workers

    def _on_fork(self, child: Child) -> None:
        if child.record.slot.pool != self._pool:
            return
        taken = {each.seat for each in self._borrowers.values()}
        seat = next(each for each in itertools.count() if each not in taken)
        self._roster.clear(seat)
        self._roster.flags[SEATS_USED] = max(self._roster.flags[SEATS_USED], seat + 1)
        child.order.update(seat=seat, addresses=self._addresses)
        child.fds["roster"] = os.dup(self._roster.fd)
        child.fds["queue"] = os.dup(self.queue.workers_end.fileno())
        for index, listener in enumerate(self._accepting):
            child.fds[f"listener{index}"] = os.dup(listener.sock.fileno())
        line, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        line.setblocking(False)
        child.fds["line"] = theirs.detach()
        borrower = self._borrowers[child.id] = _Borrower(child, line, seat)
        self._reactor.watch(line.fileno(), READ, partial(self._read_notices, borrower))

    def _read_notices(self, borrower: _Borrower, _events: int = 0) -> bool:
        try:
            data, ancillary, _, _ = borrower.line.recvmsg(
                4096, descriptors.ROOM_FOR_MANY, descriptors.RECEIVE_FLAGS
            )
        except OSError:
            return False
        fds = descriptors.unpack(ancillary) if ancillary else []
        for operation, ticket, detail in loans.NOTICE.iter_unpack(data):
            if operation == loans.ADOPT:
                if fds:
                    self._lent[ticket] = (fds.pop(0), detail)
                    if self._mind_descriptors() < -_SPARE // 8:
                        os.close(self._lent.pop(ticket)[0])  # The worker serves it without our copy.
                    if not self._timer:
                        self._wake()
            elif operation == loans.HOLD_ESCROW:
                if fds:
                    borrower.escrows[detail] = descriptors.wrap(fds.pop(0))
            elif loan := self._lent.pop(ticket, None):
                if operation == loans.RELEASE:
                    os.close(loan[0])
                else:
                    self.parking.park(*loan, used=operation == loans.RETURN)
        return True

    def _on_exit(self, child: Child, _status: object) -> None:
        if not (borrower := self._borrowers.pop(child.id, None)):
            return
        while self._read_notices(borrower):
            pass
        for page in child.board.lanes:
            for ticket, state in loans.left_behind(page):
                if loan := self._lent.pop(ticket, None):
                    if state in (loans.CLEAN, loans.LEAVING):
                        self.parking.park(*loan, used=True)
                    else:
                        hang_up(loan[0])
        self._roster.clear(borrower.seat)
        self._dismiss(borrower)
        self.queue.nudge()

    def _dismiss(self, borrower: _Borrower) -> None:
        self._reactor.unwatch(borrower.line.fileno())
        for sock in (borrower.line, *borrower.escrows.values()):
            sock.close()

    def give_up_on(self, child: Child, lane: int) -> None:
        """Answer 503 to the clients that a hung lane has left without a word."""
        if not (borrower := self._borrowers.get(child.id)):
            return
        while self._read_notices(borrower):
            pass
        page = child.board.lanes[lane]
        dirty = [fd for fd, state in enumerate(page.table()) if state == loans.DIRTY]
        fds = [self._lent.pop(page.tickets[fd])[0] for fd in dirty if page.tickets[fd] in self._lent]
        if page.counts[ESCROW] in dirty and lane in borrower.escrows:
            try:
                ancillary = borrower.escrows[lane].recvmsg(
                    1, descriptors.ROOM_FOR_ONE, descriptors.RECEIVE_FLAGS
                )[1]
                fds += descriptors.unpack(ancillary)
            except OSError:
                pass
        for fd in fds:
            self._refuse(fd, "The request took too long.")

    # Connections

    def _enqueue(self, fd: int, listener: int) -> None:
        if self.queue.ended:
            return hang_up(fd)
        self.queue.add(fd, listener, self._supervisor.settings.max_queue)
        self._roster.flags[BACKLOG] = 1
        self._wake()

    def _refuse(self, fd: int, detail: str) -> None:
        self.refused += 1
        self.parking.refuse(fd, b"" if self._tls else parting_words(503, detail, (b"retry-after", b"1")))

    def _mind_descriptors(self) -> int:
        """Keep some descriptors for starting workers. Returns how many more connections there is room for."""
        limit = self._supervisor.descriptor_limit
        lanes = sum(len(each.board.lanes) + 8 for each in self._supervisor.children.values())
        room = limit - _SPARE - lanes - min(lanes, limit // 8)  # A reload may double them.
        if (over := self.connections - room) >= 0:
            self.parking.make_room(over + 1 + room // 64)
            if monotonic() - self._complained > 60:
                self._complained = monotonic()
                logger.warning(
                    "Near the limit of %d descriptors: closing idle connections. See ulimit -n.", limit
                )
        self._roster.flags[CROWDED] = self.connections >= room
        return room - self.connections

    def _accept(self, most: int) -> None:
        for index, listener in enumerate(self._accepting):
            for _ in range(most):
                try:
                    if self._mind_descriptors() <= 0:
                        return
                    sock, _ = listener.sock.accept()
                except OSError:
                    break
                self.admit(sock.detach(), index)

    # Looking round

    def _watch_listeners(self) -> None:
        for listener in self._accepting:
            self._reactor.watch(listener.sock.fileno(), READ, lambda _events: self._wake())

    def _wake(self) -> None:
        if not self._timer:
            for listener in self._accepting:
                self._reactor.unwatch(listener.sock.fileno())
        elif self._dozing:
            self._timer.cancel()
        else:
            return
        self._timer, self._dozing = self._reactor.call_later(_TICK, self._tick), False

    def _tick(self) -> None:
        queue, limit = self.queue, self._supervisor.settings.max_queue
        queue.recount()
        queue.pump(limit)
        self._roster.flags[BACKLOG] = backlog = bool(queue)
        for fd in queue.excess(limit):
            self._refuse(fd, "The server is overloaded.")
        delay = self._reclaim(alone=backlog) if self._lent else _TICK
        # Workers accept when they are free. If they are not, newcomers must queue with everyone else.
        self._knocked, knocked_before = bool(self._knocking.poll(0)), self._knocked
        if self._knocked and knocked_before and (backlog or self._all_are_slow()):
            self._accept(_MOST_PER_TICK)
        if self._stopping:
            self.parking.expire(loans.LAST_CALL, loans.LAST_CALL)
            if not self.parking.expecting:
                queue.end_if_empty()
        urgent = bool(queue or self._knocked or (self._stopping and not queue.ended))
        if urgent or self._lent:
            self._dozing = not urgent and delay > _TICK
            self._timer = self._reactor.call_later(delay if self._dozing else _TICK, self._tick)
        else:
            self._timer = None
            self._watch_listeners()

    def _reclaim(self, alone: bool) -> float:
        """Take back the clean loans of lanes that are away. Returns the time until another could be."""
        boards = [each.child.board for each in self._borrowers.values() if each.child.record.was_ready]
        alone = alone or (len(boards) == 1 and len(boards[0].lanes) == 1)
        patience = delay = _LONG_PATIENCE if alone else loans.LEASE
        now = monotonic()
        for board in boards:
            page = board.lanes[0]  # The others keep no loans.
            if (left := page.times[BEAT] + patience - now) > 0:
                delay = min(delay, left)
                continue
            for ticket in loans.reclaim(page, board.fd, self._lent, patience, _MOST_PER_TICK):
                self.parking.park(*self._lent.pop(ticket), used=True)
                delay = 0
        return delay

    def _all_are_slow(self) -> bool:
        def is_away(page: LanePage) -> bool:
            return monotonic() - page.times[BEAT] > loans.LEASE

        return all(
            self._roster.sharing[each.seat] or is_away(each.child.board.lanes[0])
            for each in self._borrowers.values()
            if each.child.record.phase is Phase.READY
        )

    def _slow_tick(self) -> None:
        settings = self._supervisor.settings
        self.parking.expire(settings.keep_alive, settings.client_timeout)
        self._mind_descriptors()
        self._reactor.call_later(_SLOW_TICK, self._slow_tick)

    # Stopping

    def _is_stranded(self) -> bool:
        self.queue.recount()
        staffed = any(each.child.record.phase is Phase.READY for each in self._borrowers.values())
        return not staffed and bool(self.queue or self._knocking.poll(0))

    def _on_stopping(self) -> None:
        """Every request that has arrived is still served; then the workers find the queue's end."""
        self._accept(1 << 16)
        self._stopping = True
        inherited = any(each.startswith("fd:") for each in self._supervisor.settings.bind)
        for listener in self._accepting:
            self._reactor.unwatch(listener.sock.fileno())
            self._knocking.unregister(listener.sock)
            if not inherited and listener.sock.family != socket.AF_UNIX:
                # Workers still hold copies. A client that is refused can safely retry, unlike one that is reset.
                with suppress(OSError):
                    listener.sock.shutdown(socket.SHUT_RD)
            listener.close()
        self._accepting = []
        self._reclaim(alone=False)
        self._wake()

    def _on_stopped(self) -> None:
        self._stopping = self.queue.ended = True
        self.parking.expire(0, 0)
        self.parking.make_room(len(self.parking))
        for borrower in self._borrowers.values():
            self._dismiss(borrower)
        for listener in self._accepting:
            listener.close()
        self.queue.close()
        os.close(self._roster.fd)
