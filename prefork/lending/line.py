"""A lane's notices to the master, and the escrow in which a new connection waits out its first turn."""

import socket
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from prefork.lending import shortage
from prefork.lending.messages import HOLD_ESCROW, MOST_NOTICES, NOTICE
from prefork.process import descriptors
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import ESCROW, LanePage

_RETRY = 0.005


class _Notice(NamedTuple):
    record: bytes
    attached: int | None  # a descriptor that goes with it
    then_close: int | None


class NoticeLine:
    """A descriptor stays open, and in the loan table, until its notice has gone: a crash then loses nothing."""

    def __init__(self, reactor: Reactor, sock: socket.socket, close: Callable[[int], object]) -> None:
        self.pending: deque[_Notice] = deque()
        self._reactor = reactor
        self._sock = sock
        self._close = close
        self._retrying = False

    def add(
        self,
        operation: int,
        detail: int,
        ticket: int,
        attached: int | None = None,
        then_close: int | None = None,
    ) -> None:
        self.pending.append(_Notice(NOTICE.pack(operation, detail, ticket), attached, then_close))

    def flush(self) -> None:
        while self.pending:
            batch = list(islice(self.pending, MOST_NOTICES))
            fds = [each.attached for each in batch if each.attached is not None]
            try:
                self._sock.sendmsg([each.record for each in batch], descriptors.pack(fds))
            except OSError as error:
                if error.errno in descriptors.TRY_LATER:  # Any other means that the master has gone.
                    shortage.note_failure_to_pass(error)
                    return self._retry_later()
            for each in batch:
                self.pending.popleft()
                if each.then_close is not None:
                    self._close(each.then_close)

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

    def __init__(self, line: NoticeLine, page: LanePage, lane: int) -> None:
        self._fd: int | None = None
        self._counts = page.counts
        self._near, self._far = descriptors.socket_pair()
        line.add(HOLD_ESCROW, lane, 0, attached=self._far.fileno())
        line.flush()

    def deposit(self, fd: int) -> None:
        if self._fd is not None:  # An app has run the loop from inside that one's first request.
            self.withdraw(self._fd)
        try:
            self._near.sendmsg([b"."], descriptors.pack([fd]))
        except OSError:
            return  # Then a hang would close this connection without its 503.
        self._fd = self._counts[ESCROW] = fd

    def withdraw(self, fd: int) -> None:
        """If `fd` is what it holds."""
        if fd == self._fd:
            self._fd = None
            descriptors.discard_one(self._far)

    def close(self) -> None:
        self._near.close()
        self._far.close()
