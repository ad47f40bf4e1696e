"""Who may read a lent connection. Two processes must never read one, and this module alone decides.

A loan has a ticket that is never used again. The borrower's table holds, for each of its descriptors, the ticket
and a state, and no other module writes either:

    FREE ──enter──▶ DIRTY ──answer──▶ ANSWERING        The master may take a loan that is CLEAN. From a lane that
                    ▲   │                 │            has died, it also takes those that are LEAVING. It answers
                 claim  └──────rest───────┤            503 on those of a hung lane that are DIRTY.
                    │                     ▼
                    └────────────── CLEAN, PINNED      At last it is marked by `leave` or `end`, and then by `free`.

The borrower holds its CLEAN connections on a lease, which every claim renews:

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
from collections.abc import Callable, Container, Iterator
from time import monotonic

from prefork.lending.messages import OFFER
from prefork.process.scoreboard import BEAT, REVOKED, TOP, LanePage

TRUST = 0.002
LEASE = 0.005
LAST_CALL = 0.1  # at stop, a connection that was in use this recently may have a request on its way

FREE = 0
CLEAN = 1  # between requests, with nothing buffered either way
DIRTY = 2  # a request has begun, and nothing of its response has been sent
ANSWERING = 3  # part of a response has been sent
LEAVING = 4  # clean, and being given back
PINNED = 5  # idle, but not to be moved


class LoanTable:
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
        """Record a connection that has just arrived. It stays the borrower's until it rests."""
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
        self._renew()
        return False

    # The rest are for a connection that has been entered or claimed, and has not rested since.

    def answer(self, fd: int) -> None:
        """Part of a response is about to be sent, or has been."""
        self._states[fd] = ANSWERING

    def rest(self, fd: int) -> None:
        """Nothing is buffered either way. From this moment the master may take it."""
        self._states[fd] = CLEAN

    def rest_pinned(self, fd: int) -> None:
        self._states[fd] = PINNED

    def leave(self, fd: int) -> None:
        """It is being given back. Should the lane die first, the master takes it all the same."""
        self._states[fd] = LEAVING

    def end(self, fd: int) -> None:
        """It is being closed for good, so the master must neither take it nor say anything on it."""
        self._states[fd] = ANSWERING

    def free(self, fd: int) -> None:
        """The master has been told, and the descriptor is about to be closed."""
        self._states[fd] = FREE

    def _renew(self) -> None:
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


def unanswered(page: LanePage) -> list[int]:
    """The descriptors on which a lane has begun a request and sent nothing."""
    return [fd for fd, state in enumerate(page.table()) if state == DIRTY]


def left_behind(page: LanePage) -> Iterator[tuple[int, bool]]:
    """A dead lane's tickets, and whether each can be lent again. If a ticket repeats, its first word stands."""
    for fd, state in enumerate(page.table()):
        if state:
            yield page.tickets[fd], state in (CLEAN, LEAVING)
    # The kernel writes an offer into the inbox as it leaves the queue, so none is lost before it is entered.
    yield OFFER.unpack(page.inbox)[0], True
