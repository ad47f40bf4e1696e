"""A lane's notices to the master, and the escrow in which a new connection waits out its first turn."""

import os
import socket
from collections import deque
from itertools import islice

from prefork.process import descriptors
from prefork.process.loans import ADOPT, FREE, HOLD_ESCROW, NOTICE
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import ESCROW, LanePage

_RETRY = 0.005


class Line:
    """A descriptor stays open, and in the loan table, until its notice has gone: a crash then loses nothing."""

    def __init__(self, reactor: Reactor, sock: socket.socket, page: LanePage) -> None:
        self.pending: deque[tuple[bytes, int, int]] = (
            deque()
        )  # notice, descriptor to send, descriptor to close
        self._reactor = reactor
        self._sock = sock
        self._page = page
        self._retrying = False

    def tell(self, operation: int, ticket: int, detail: int, fd: int = -1, close: bool = False) -> None:
        attached = fd if operation in (ADOPT, HOLD_ESCROW) else -1
        self.pending.append((NOTICE.pack(operation, ticket, detail), attached, fd if close else -1))

    def flush(self) -> None:
        while self.pending:
            batch = list(islice(self.pending, descriptors.MAX_PER_MESSAGE))
            fds = [fd for _, fd, _ in batch if fd >= 0]
            try:
                self._sock.sendmsg([notice for notice, _, _ in batch], descriptors.pack(fds))
            except OSError as error:
                if error.errno in descriptors.TRY_LATER:
                    return self._retry_later()
            for _, _, fd in batch:
                self.pending.popleft()
                if fd >= 0:
                    self._page.states[fd] = FREE
                    os.close(fd)

    def _retry_later(self) -> None:
        def retry() -> None:
            self._retrying = False
            self.flush()

        if not self._retrying:
            self._retrying = True
            self._reactor.call_later(_RETRY, retry)


class Escrow:
    """A place where the master can find a connection that it has no copy of, should the lane hang in serving it.

    It costs the master nothing otherwise, which matters to clients that send one request for each connection.
    """

    def __init__(self, line: Line, page: LanePage, lane: int) -> None:
        self.fd = -1
        self._counts = page.counts
        self._near, self._far = descriptors.socket_pair()
        line.tell(HOLD_ESCROW, 0, lane, self._far.fileno())
        line.flush()

    def deposit(self, fd: int) -> None:
        try:
            self._near.sendmsg([b"."], descriptors.pack([fd]))
        except OSError:
            return  # Then a hang would close this connection without its 503.
        self.fd = self._counts[ESCROW] = fd

    def close(self) -> None:
        self._near.close()
        self._far.close()

    def withdraw(self) -> None:
        self.fd = -1
        try:
            self._far.recv(1)  # With no room for the descriptor, the kernel closes it.
        except BlockingIOError:
            pass
