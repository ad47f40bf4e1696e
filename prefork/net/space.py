"""The room that slow clients may take: a little memory in each worker, then files under one cap for the pool.

Whoever uses the room up pays for it. A holder that finds none asks for some, and waits. While anyone is asking,
the slow holder that would take longest to clear, in whichever worker, is evicted. A fast one is evicted only
from a stalemate, in which it has long been waiting for more disk while it holds some.
"""

import os
import tempfile
import threading
from collections.abc import Callable
from time import monotonic

from prefork.process.roster import ROOM_WANTED, Roster

MEMORY = 16 << 20
_LARGEST_REUSED = 4 << 20
_FAST = 1 << 20  # bytes a second
_CRAWL = 1 << 16  # below this speed size decides, or a small client that pauses would go before any hog
_STALEMATE = 2.0
_SAMPLE = 0.45  # seconds over which a holder's speed is measured
_FRESH = 1.0  # how long a plea for room, or a lane's word on its holders, stands


class Space:
    """One for each worker, shared by its threads."""

    def __init__(
        self, roster: Roster, seat: int, max_spill: int, count_refusal: Callable[[], object]
    ) -> None:
        self.max_spill = max_spill
        self.count_refusal = count_refusal  # for each client that is turned away for want of room
        self.holdings: set[Holding] = set()
        self._roster = roster
        self._seat = seat
        self._memory = 0
        self._lock = threading.Lock()
        # glibc returns freed buffers to the kernel, and the next message pays a fault for each page. Freeing one
        # large block, never touched, makes it keep up to twice that much for reuse (see M_MMAP_THRESHOLD).
        bytes(_LARGEST_REUSED)

    @property
    def tight(self) -> bool:
        """What comes next belongs on disk."""
        return self._memory > MEMORY

    def count(self, memory: int, disk: int) -> None:
        with self._lock:
            self._memory += memory
            self._roster.spilled[self._seat] += disk

    def find_room(self, size: int) -> bool:
        """Whether `size` more bytes may go to disk now. If not, room is asked for."""
        if self._roster.total_spilled() + size <= self.max_spill:
            return True
        self._roster.until[ROOM_WANTED] = monotonic() + _FRESH
        return False

    def review(self, attended: float) -> None:
        """Each lane calls this a few times a second, with the time for which it has been attending since."""
        now, thread, roster = monotonic(), threading.get_ident(), self._roster
        holdings = list(self.holdings)
        for holding in holdings:
            if holding.thread == thread:
                holding.measure(attended, now)
        # A lane that is busy in the app can evict nobody, so its holders are passed over.
        fresh = [each for each in holdings if now - each.seen_at < _FRESH]
        worst = max(fresh, key=lambda each: each.burden, default=None)
        roster.declare_burden(self._seat, worst.burden if worst else 0.0, until=now + _FRESH)
        if not (worst and worst.burden and worst.thread == thread and now < roster.until[ROOM_WANTED]):
            return
        if worst.burden >= roster.worst_burden(now):
            roster.until[ROOM_WANTED] = 0.0  # Whoever still lacks room will ask again.
            roster.declare_burden(self._seat, 0.0, until=now)
            worst.evict()


class Holding:
    """What one upload, or one connection's backlog, has of the space. `evict` must lead to `close`."""

    def __init__(self, space: Space, evict: Callable[[], object]) -> None:
        self.space = space
        self.evict = evict
        self.thread = threading.get_ident()
        self.size = 0
        self.moved = 0  # bytes that the client has sent or taken, in the current sample
        self.paused_for: float | None = None  # seconds for which a sender has been made to wait for room
        self.seen_at = 0.0
        self._disk = 0
        self._sampled = 0.0
        self._speed = float(_FAST)
        space.holdings.add(self)

    @property
    def burden(self) -> float:
        """The seconds that the client would take over what is held; 0 for a fast client."""
        if self._speed < _FAST:
            return self.size / max(self._speed, _CRAWL)
        return self._disk / _FAST if (self.paused_for or 0) >= _STALEMATE else 0.0

    def count(self, memory: int = 0, disk: int = 0) -> None:
        self.size += memory + disk
        self._disk += disk
        self.space.count(memory, disk)

    def measure(self, attended: float, now: float) -> None:
        self.seen_at = now
        if self.paused_for is not None:  # That says nothing of its speed.
            self.paused_for += attended
            return
        self._sampled += attended
        if self._sampled >= _SAMPLE:
            self._speed, self.moved, self._sampled = self.moved / self._sampled, 0, 0.0

    def close(self) -> None:
        self.space.holdings.discard(self)


class SpillFile:
    """It never has a name, so even a crash leaves nothing behind. Raises OSError if the disk itself fails."""

    def __init__(self, holding: Holding) -> None:
        with tempfile.TemporaryFile(buffering=0) as file:
            self.fd = os.dup(file.fileno())
        self.size = 0
        self._holding = holding

    def append(self, data: bytes | memoryview) -> None:
        self._holding.count(disk=len(data))
        self.size += len(data)
        view = memoryview(data)
        while view:
            view = view[os.pwrite(self.fd, view, self.size - len(view)) :]

    def close(self) -> None:
        os.close(self.fd)
        self._holding.count(disk=-self.size)
