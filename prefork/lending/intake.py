"""Taking work: new connections from the listeners, and lent ones from the ready queue.

A lane gets here only when it has nothing else to do, which is why no request waits behind a busy one.

The kernel wakes just one waiting lane for each piece of work. That one may never come for it, if it has begun to
leave or another thread holds its GIL, so the master rings every worker's bell when work lies untaken.
"""

import os
import socket
from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic
from typing import Protocol

from prefork import private
from prefork.lending import messages, refusals, shortage
from prefork.lending.borrower import Borrower, Seat
from prefork.lending.load import Load
from prefork.lending.table import TRUST
from prefork.process import descriptors
from prefork.process.poller import EXCLUSIVE, READ
from prefork.process.reactor import Reactor
from prefork.process.roster import BACKLOG, QUEUE_FIRST

_TURN = 0.001  # seconds of taking work, beyond what a round of the connections in hand would take
_STEP_ASIDE = 0.001
_LOOK_AGAIN = 0.005
_OUT_OF_DESCRIPTORS = 0.1


class Taker(Protocol):
    """The lane, as its intake sees it."""

    index: int
    blocking: bool
    reactor: Reactor
    borrower: Borrower
    load: Load

    def admit(self, sock: socket.SocketType, listener: int, ticket: int = 0) -> None: ...

    def has_new_orders(self) -> bool:
        """Obey the master's orders, if it has any that are new."""

    def is_full(self) -> bool:
        """It can take no more connections until some have closed."""

    def on_queue_ended(self) -> None: ...

    def shed(self, most: int) -> None: ...


class Intake:
    """It closes `listeners` when it is done with them. `first` is the intake of the worker's first lane."""

    def __init__(
        self, lane: Taker, seat: Seat, listeners: list[socket.socket], first: "Intake | None"
    ) -> None:
        self._lane = lane
        self._reactor = lane.reactor
        self._seat = seat
        self._page = seat.board.lanes[lane.index]
        self._first = first
        self._listeners = listeners
        self._sources: dict[int, Callable[[], bool]] = {seat.queue.fileno(): self._pull}
        for index, listener in enumerate(listeners):
            self._sources[listener.fileno()] = partial(self._accept, listener, int(listener.family), index)
        self._paused: set[int] = set()
        self._inbox = [self._page.inbox]
        # Newcomers leave some descriptors for the app, and for connections that are open already.
        self._highest_fd = self._page.capacity - min(64, self._page.capacity // 8)
        self._near_limit = False
        self._rotated = self._deferred = 0.0

    def open(self) -> None:
        self._reactor.watch(self._seat.line.fileno(), READ | EXCLUSIVE, self._on_bell)
        self.rotate()

    def rotate(self) -> None:
        """Go to the back of the line of lanes that the kernel may wake, and look for work that is there already."""
        for fd in self._sources:
            if fd not in self._paused:
                self._reactor.unwatch(fd)
                self._reactor.watch(fd, READ | EXCLUSIVE, partial(self._on_ready, fd))

    def pause(self, seconds: float, sources: Iterable[int] | None = None) -> None:
        if fds := set(self._sources if sources is None else sources) - self._paused:
            self._paused |= fds
            for fd in fds:
                self._reactor.unwatch(fd)
            self._reactor.call_later(seconds, partial(self._resume, fds))

    def _resume(self, fds: set[int]) -> None:
        self._paused -= fds
        self.rotate()

    def close(self, keep_queue: bool = False) -> None:
        for fd in list(self._sources):
            if not (keep_queue and fd == self._seat.queue.fileno()):
                self._reactor.unwatch(fd)
                del self._sources[fd]
        if not keep_queue:
            self._reactor.unwatch(self._seat.line.fileno())
        for listener in self._listeners:
            listener.close()  # A stopping server should refuse connections, not leave them waiting.

    # Whether to take

    def _on_bell(self, _events: int) -> None:
        try:
            rung = self._seat.line.recv(4096)
        except BlockingIOError:
            return
        except OSError:
            rung = b""
        if rung:
            self.rotate()
        else:  # The master has gone.
            self._reactor.unwatch(self._seat.line.fileno())

    def _on_ready(self, fd: int, _events: int) -> None:
        lane, load = self._lane, self._lane.load
        if lane.has_new_orders():
            return
        began = monotonic()
        if self._first and self._first.offer_turn(began):
            return self.pause(TRUST)
        deadline = began + _TURN + min(load.mean_cost, _TURN) * load.held
        # Every event loop is woken, so a lighter one has heard of this too. Having let it try, insist.
        insist = lane.blocking or began - self._deferred < 4 * _STEP_ASIDE
        while fd in self._sources and fd not in self._paused:
            if not insist and load.surplus() > 2:
                self._deferred = began
                return self.pause(_STEP_ASIDE)
            if load.is_at_cap(began):
                return self.pause(_LOOK_AGAIN)
            if lane.is_full():
                self._make_room(self._sources)
            if fd in self._paused or not self._sources[fd]():
                break
            now = monotonic()
            if (wait := load.book(now)) > 0:
                self.pause(max(wait, _STEP_ASIDE))
            elif now > deadline:
                break
        if lane.blocking and began - self._rotated > _TURN:
            self._rotated = began
            self.rotate()

    def offer_turn(self, now: float) -> bool:
        """From another thread. True if this lane is getting through quick requests, and will take the work itself.

        It would only be slowed by sharing the GIL.
        """
        if self._lane.load.keeps_loans and now - self._lane.borrower.table.beat < TRUST:
            self._reactor.call_from_thread(self.rotate)
            return True
        return False

    # Taking. Each says whether it found anything.

    def _accept(self, listener: socket.socket, family: int, index: int) -> bool:
        roster = self._seat.roster
        if roster.flags[BACKLOG]:  # Those have waited longer.
            if self._pull():
                return True
            if monotonic() < roster.until[QUEUE_FIRST]:
                self.pause(_STEP_ASIDE, [listener.fileno()])
                return False
        try:
            if self._near_limit:
                os.close(lowest_free := os.dup(listener.fileno()))
                if lowest_free >= self._highest_fd:
                    return self._make_room(each.fileno() for each in self._listeners)
            fd = private.accept(listener)
        except OSError as error:
            return error.errno in descriptors.EXHAUSTED and self._make_room(self._sources)
        self._near_limit = fd >= self._highest_fd - 1
        self._lane.admit(socket.SocketType(family, socket.SOCK_STREAM, 0, fd), index)
        return True

    def _pull(self) -> bool:
        lane = self._lane
        try:
            size, ancillary, _, _ = self._seat.queue.recvmsg_into(
                self._inbox, descriptors.ROOM_FOR_ONE, descriptors.RECEIVE_FLAGS
            )
        except BlockingIOError:
            return False
        except OSError:
            size = 0
        if not size:
            self.close()
            lane.on_queue_ended()
            return False
        ticket, listener, arrived = messages.OFFER.unpack(self._page.inbox)
        if not (fds := descriptors.unpack(ancillary)):
            lane.borrower.decline(messages.RETURN, listener, ticket)
            return self._make_room(self._sources)
        waited = monotonic() - arrived
        if waited > refusals.LEAST_WAIT and refusals.is_abandoned(fds[0]):
            os.close(fds[0])
            lane.borrower.decline(messages.ABANDONED, listener, ticket)
        else:
            self._page.note_queue_time(waited)
            lane.admit(socket.SocketType(fileno=fds[0]), listener, ticket)
        return True

    def _make_room(self, sources: Iterable[int]) -> bool:
        shortage.note_few_descriptors()
        self._lane.shed(self._lane.load.held)
        self.pause(_OUT_OF_DESCRIPTORS, sources)
        return False
