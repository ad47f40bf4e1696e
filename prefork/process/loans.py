"""Who may read a lent connection. Two processes must never read one, and this module alone decides.

A loan has a ticket that is never used again. The borrower's table holds, for each of its descriptors, the ticket
and a state. The borrower holds its CLEAN connections on a lease, which every claim renews:

    borrower, before it touches a CLEAN connection       master, to take CLEAN connections back
      1. mark it DIRTY                                     1. take the lock, or give up
      2. read the clock                                    2. give up unless the beat is older than LEASE
      3. within TRUST of its last beat: beat, go on        3. zero the ticket of each CLEAN connection
         otherwise: take the lock, beat, and drop          4. release the lock
         every connection whose ticket is zero

Whenever the master can act, the borrower's next claim finds more than TRUST gone and meets it at the lock, which
is the kernel's, and is released if its holder dies. A claim that skips the lock made its mark at least
LEASE - TRUST before the master could look. So the fast path needs no fence and no system call; it relies only on
a store reaching other cores within a millisecond, where hardware takes under a microsecond.
"""

import fcntl
import struct
from collections.abc import Callable, Container, Iterator
from time import monotonic

from prefork.process.scoreboard import BEAT, REVOKED, TOP, LanePage

TRUST = 0.002
LEASE = 0.005
LAST_CALL = 0.1  # at stop, a connection that was in use this recently may have a request on its way

FREE = 0
CLEAN = 1  # between requests, with nothing buffered either way
DIRTY = 2  # a request has begun, and nothing of its response has been sent
ANSWERING = 3  # part of a response has been sent
LEAVING = 4  # clean, and being given back
PINNED = 5  # idle, but unable to move: TLS, or no longer HTTP

# Master to workers, on the ready queue, with the descriptor: ticket, listener, when the request arrived.
OFFER = struct.Struct("=QQd")

# Worker to master, on its own line: operation, ticket, listener (or lane).
NOTICE = struct.Struct("=BQH")
ADOPT = 1  # keep a copy of this new connection, which counts as lent to me; the descriptor comes along
RETURN = 2  # I no longer serve it; watch it
RETURN_UNUSED = 3  # the same, and it has yet to send its first request
RELEASE = 4  # close your copy
HOLD_ESCROW = 5  # here is the far end of this lane's escrow


def first_ticket(worker_id: int, lane: int) -> int:
    """Where a lane starts numbering the connections that it has the master adopt. The master's own start at 1."""
    return 1 << 63 | (worker_id % (1 << 19)) << 44 | lane << 36


class Lease:
    """The borrower's side. `on_lapse` is told the descriptors that it has lost, which may be none."""

    __slots__ = ("_lock_fd", "_on_lapse", "_page", "_revoked", "_states", "_times", "beat")

    def __init__(self, page: LanePage, lock_fd: int, on_lapse: Callable[[list[int]], object]) -> None:
        self.beat = 0.0
        self._page = page
        self._states = page.states
        self._times = page.times
        self._lock_fd = lock_fd
        self._on_lapse = on_lapse
        self._revoked = 0

    def enter(self, fd: int, ticket: int) -> None:
        """Record a connection that has just arrived. It stays the borrower's until it is marked CLEAN."""
        page = self._page
        self._states[fd] = DIRTY
        page.tickets[fd] = ticket
        if fd >= page.counts[TOP]:
            page.counts[TOP] = fd + 1

    def claim(self, fd: int) -> bool:
        """Mark `fd` DIRTY. False means that the lease had lapsed, and `on_lapse` has said whether `fd` is lost."""
        self._states[fd] = DIRTY
        now = monotonic()
        if now - self.beat <= TRUST:
            self.beat = self._times[BEAT] = now
            return True
        self.renew()
        return False

    def renew(self) -> None:
        page = self._page
        fcntl.lockf(self._lock_fd, fcntl.LOCK_EX, 1, page.offset)
        self.beat = self._times[BEAT] = monotonic()
        lost = []
        if page.counts[REVOKED] != self._revoked:
            self._revoked = page.counts[REVOKED]
            lost = [fd for fd, state in enumerate(page.table()) if state and not page.tickets[fd]]
        fcntl.lockf(self._lock_fd, fcntl.LOCK_UN, 1, page.offset)
        self._on_lapse(lost)


def reclaim(page: LanePage, lock_fd: int, known: Container[int], patience: float, most: int) -> list[int]:
    """The master's side: take up to `most` clean loans from a lane that has been away for `patience`."""
    patience = max(patience, LEASE)
    if monotonic() - page.times[BEAT] < patience or CLEAN not in page.table():
        return []
    try:
        fcntl.lockf(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, page.offset)
    except (BlockingIOError, PermissionError):
        return []
    taken: list[int] = []
    if monotonic() - page.times[BEAT] >= patience:
        for fd, state in enumerate(page.table()):
            # An unknown ticket is one whose ADOPT notice is still on its way.
            if state == CLEAN and page.tickets[fd] in known and len(taken) < most:
                taken.append(page.tickets[fd])
                page.tickets[fd] = 0
        page.counts[REVOKED] += bool(taken)
    fcntl.lockf(lock_fd, fcntl.LOCK_UN, 1, page.offset)
    return taken


def left_behind(page: LanePage) -> Iterator[tuple[int, int]]:
    """The tickets and states of a lane that is dead. A ticket may repeat, and its first state is the true one."""
    for fd, state in enumerate(page.table()):
        if state:
            yield page.tickets[fd], state
    # The kernel writes an offer into the inbox as it leaves the queue, so none is lost before it is entered.
    yield OFFER.unpack(page.inbox)[0], CLEAN
