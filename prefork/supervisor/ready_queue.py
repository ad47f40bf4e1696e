"""The ready queue: connections with a request on them, oldest first, from which any free worker pulls.

Descriptors in flight count against a limit for the whole user, so only the front of the queue is in the socket.
"""

import itertools
import socket
from collections import deque
from time import monotonic

from prefork.process import descriptors
from prefork.process.loans import OFFER

_WINDOW = 128
_PATIENCE = 0.5  # a queue that moves faster than this is a burst, not an overload


class ReadyQueue:
    def __init__(self) -> None:
        self.lent: dict[int, tuple[int, int]] = {}  # by ticket: descriptor and listener
        self.ended = False
        self._ours, self.workers_end = descriptors.socket_pair()
        self._tickets = itertools.count(1)
        self._waiting: deque[tuple[int, int, float]] = deque()
        self._offered: deque[float] = (
            deque()
        )  # arrival times of those that were in the socket when last counted

    def __len__(self) -> int:
        return len(self._waiting) + len(self._offered)

    @property
    def unoffered(self) -> int:
        return len(self._waiting)

    def add(self, fd: int, listener: int, limit: int) -> None:
        self._waiting.append((fd, listener, monotonic()))
        self.pump(limit)

    def recount(self) -> None:
        if self._offered:
            for _ in range(
                len(self._offered) - descriptors.unread_bytes(self.workers_end.fileno()) // OFFER.size
            ):
                self._offered.popleft()

    def pump(self, limit: int) -> None:
        window = min(limit, _WINDOW)
        if len(self._offered) >= window:
            self.recount()
        while self._waiting and len(self._offered) < window:
            fd, listener, arrived = self._waiting[0]
            if not self._send(ticket := next(self._tickets), listener, arrived, [fd]):
                return
            self._waiting.popleft()
            self.lent[ticket] = (fd, listener)

    def nudge(self) -> None:
        """Wake a worker, in case the one that the kernel chose has left or died since."""
        if self._offered and len(self._offered) < _WINDOW and not self.ended:
            self._send(0, 0, self._offered[-1], [])

    def excess(self, limit: int) -> list[int]:
        """Take out the newest of those that an overloaded server has no room for."""
        oldest = self._offered[0] if self._offered else self._waiting[0][2] if self._waiting else None
        if oldest is None or monotonic() - oldest < _PATIENCE:
            return []
        return [self._waiting.pop()[0] for _ in range(min(len(self) - limit, len(self._waiting)))]

    def end_if_empty(self) -> None:
        """Let workers read end-of-file after what is in the socket."""
        if not (self._waiting or self.ended):
            self.ended = True
            self._ours.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        descriptors.close_all([fd for fd, _, _ in self._waiting] + [fd for fd, _ in self.lent.values()])
        self._ours.close()
        self.workers_end.close()

    def _send(self, ticket: int, listener: int, arrived: float, fds: list[int]) -> bool:
        try:
            self._ours.sendmsg([OFFER.pack(ticket, listener, arrived)], descriptors.pack(fds))
        except OSError as error:
            if error.errno not in descriptors.TRY_LATER:
                raise
            return False
        self._offered.append(arrived)
        return True
