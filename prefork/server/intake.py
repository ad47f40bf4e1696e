"""Taking work: new connections from the listeners, and lent ones from the ready queue.

A lane gets here only when it has nothing else to do, which is why no request waits behind a busy one.
"""

import socket
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from prefork.log import logger
from prefork.process import descriptors
from prefork.process.loans import OFFER, RETURN, TRUST
from prefork.process.poller import EXCLUSIVE, READ
from prefork.process.scoreboard import BACKLOG, CUTOFF

if TYPE_CHECKING:
    from prefork.server.lane import Lane

_TURN = 0.001  # seconds of taking work, beyond what a round of the connections in hand would take
_STEP_ASIDE = 0.001
_OUT_OF_DESCRIPTORS = 0.1


class Intake:
    """It owns `listeners`."""

    def __init__(self, lane: "Lane", listeners: list[socket.socket], queue: socket.socket) -> None:
        self.queue_ended = False  # the master is stopping, and has nothing more to hand out
        self._lane = lane
        self._queue = queue
        self._families = [int(each.family) for each in listeners]
        self._listeners = listeners
        self._sources: dict[int, Callable[[], bool]] = {queue.fileno(): self.pull}
        for index, listener in enumerate(listeners):
            self._sources[listener.fileno()] = partial(self._accept, listener, index)
        self._inbox = [lane.page.inbox]
        self._paused = False
        self._rotated = self._deferred = self._complained = 0.0

    def open(self) -> None:
        """Watch every source, at the back of the line of lanes that the kernel may wake for it."""
        self._paused = False
        reactor = self._lane.reactor
        for fd, take in self._sources.items():
            reactor.unwatch(fd)
            reactor.watch(fd, READ | EXCLUSIVE, partial(self._on_ready, take))

    def rotate(self) -> None:
        """This also finds work for which the kernel woke only a lane that has since left."""
        if not self._paused:
            self.open()

    def pause(self, seconds: float) -> None:
        if not self._paused:
            self._paused = True
            for fd in self._sources:
                self._lane.reactor.unwatch(fd)
            self._lane.reactor.call_later(seconds, self.open)

    def close(self, keep_queue: bool) -> None:
        for fd in list(self._sources):
            if not (keep_queue and fd == self._queue.fileno()):
                self._lane.reactor.unwatch(fd)
                del self._sources[fd]
        for listener in self._listeners:
            listener.close()  # A stopping server should refuse connections, not leave them waiting.

    def _on_ready(self, take: Callable[[], bool], _events: int) -> None:
        lane = self._lane
        if lane.orders[CUTOFF] and not lane.draining:
            return lane.obey_orders()
        began = monotonic()
        first = lane.site.lanes[0]
        if first is not lane and first.keeps_loans and began - first.lease.beat < TRUST:
            # The first thread is getting through quick requests, and would only be slowed by sharing the GIL.
            first.reactor.call_from_thread(first.intake.rotate)
            return self.pause(TRUST)
        deadline = began + _TURN + min(lane.mean_cost, _TURN) * len(lane.connections)
        # Every event loop is woken, so a lighter one has heard of this too. Having let it try, insist.
        insist = lane.blocking or began - self._deferred < 4 * _STEP_ASIDE
        while not self._paused and self._sources:
            if not insist and lane.surplus() > 2:
                self._deferred = began
                return self.pause(_STEP_ASIDE)
            if not take() or monotonic() > deadline or lane.draining:
                break
        if lane.blocking and began - self._rotated > _TURN:
            self._rotated = began
            self.rotate()

    def _accept(self, listener: socket.socket, index: int) -> bool:
        lane = self._lane
        if lane.roster.flags[BACKLOG] and self.pull():
            return True  # Those have waited longer.
        try:
            fd, _ = listener._accept()  # type: ignore[attr-defined]  # accept() builds a wrapper at twice the cost
        except OSError as error:
            if error.errno in descriptors.EXHAUSTED:
                self._on_exhausted()
            return False
        lane.admit(socket.SocketType(self._families[index], socket.SOCK_STREAM, 0, fd), index)
        return True

    def pull(self) -> bool:
        lane = self._lane
        try:
            size, ancillary, _, _ = self._queue.recvmsg_into(
                self._inbox, descriptors.ROOM_FOR_ONE, descriptors.RECEIVE_FLAGS
            )
        except BlockingIOError:
            return False
        except OSError:
            size = 0
        if not size:
            self.queue_ended = True
            self.close(keep_queue=False)
            lane.check_finished()
            return False
        ticket, index, arrived = OFFER.unpack(lane.page.inbox)
        if not ticket:
            return True  # only meant to wake somebody
        if not ancillary or not (fds := descriptors.unpack(ancillary)):
            lane.line.tell(RETURN, ticket, index)
            lane.line.flush()
            self._on_exhausted()
            return False
        lane.page.note_queue_time(monotonic() - arrived)
        lane.admit(socket.SocketType(fileno=fds[0]), index, ticket)
        return True

    def _on_exhausted(self) -> None:
        if monotonic() - self._complained > 10:
            self._complained = monotonic()
            logger.warning(
                "Out of file descriptors; new connections must wait. Raise the limit with ulimit -n."
            )
        self._lane.shed(len(self._lane.connections))
        self.pause(_OUT_OF_DESCRIPTORS)
