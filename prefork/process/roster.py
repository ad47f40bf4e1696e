"""Shared memory in which the HTTP workers of one pool see each other's load, and the master advises them all."""

import mmap

from prefork.process import system

SEATS = 4096
ABSENT = 2**32 - 1

# Roster.flags, which the master writes
BACKLOG = 0  # requests are waiting in the ready queue
SEATS_USED = 1
CROWDED = 2  # the master is out of descriptors, and can keep no more connections alive
STRAIN = 3  # how near the master is to its own limit, in steps from 0

# Roster.until: moments, so that a word outlasts its writer only briefly
QUEUE_FIRST = 0  # the master has more to offer, so workers must leave newcomers to it
ROOM_WANTED = 1  # some worker has no room for a temporary file; any may write this

_HEADER = 64
_BYTES_PER_SEAT = 4 * 8 + 4 + 1


class Roster:
    """Each worker has a seat, which is its index in every column, and writes only there."""

    def __init__(self, fd: int) -> None:
        view = memoryview(mmap.mmap(fd, 0))
        wide = [view[_HEADER + 8 * SEATS * index :][: 8 * SEATS] for index in range(5)]
        self.fd = fd
        self.flags = view[:32].cast("Q")
        self.until = view[32:64].cast("d")
        self.spilled = wide[0].cast("Q")  # bytes in temporary files
        self.grants = wide[1].cast("Q")  # written by the master: how many connections it will adopt, in all
        self.loads = wide[4][: 4 * SEATS].cast("I")  # connections held; ABSENT if it takes none
        self.sharing = wide[4][4 * SEATS :]  # its handlers are slow, so it keeps no loans
        self._burdens, self._burdens_until = wide[2].cast("d"), wide[3].cast("d")

    @classmethod
    def create(cls) -> "Roster":
        return cls(system.anonymous_file("roster", _HEADER + _BYTES_PER_SEAT * SEATS))

    def clear(self, seat: int) -> None:
        self.loads[seat] = ABSENT
        self.spilled[seat] = self.grants[seat] = self.sharing[seat] = 0
        self._burdens[seat] = 0

    def lightest(self) -> int:
        return min(self.loads[: self.flags[SEATS_USED]])

    # Temporary files. The rules are in `net.space`.

    def total_spilled(self) -> int:
        return sum(self.spilled[: self.flags[SEATS_USED]])

    def declare_burden(self, seat: int, burden: float, until: float) -> None:
        self._burdens[seat], self._burdens_until[seat] = burden, until

    def worst_burden(self, now: float) -> float:
        seats = range(self.flags[SEATS_USED])
        return max((self._burdens[each] for each in seats if self._burdens_until[each] > now), default=0.0)
