"""The room that slow clients may take: a little memory in each worker, then files under one cap for the pool."""

import errno
import os
import tempfile
import threading

from prefork.process.scoreboard import Roster

MEMORY = 16 << 20
_LARGEST_REUSED = 4 << 20


class Space:
    def __init__(self, roster: Roster, seat: int, max_spill: int) -> None:
        self._roster = roster
        self._seat = seat
        self._max_spill = max_spill
        self._memory = 0
        self._lock = threading.Lock()
        # glibc returns freed buffers to the kernel, and the next message pays a fault for each page. Freeing one
        # large block, never touched, makes it keep up to twice that much for reuse (see M_MMAP_THRESHOLD).
        bytes(_LARGEST_REUSED)

    @property
    def tight(self) -> bool:
        return self._memory > MEMORY

    def count_memory(self, change: int) -> None:
        with self._lock:
            self._memory += change

    def count_disk(self, change: int) -> None:
        if change > 0 and self._roster.total_spilled() + change > self._max_spill:
            raise OSError(errno.ENOSPC, f"Temporary files have reached --max-spill, {self._max_spill} bytes")
        with self._lock:
            self._roster.spilled[self._seat] += change


class SpillFile:
    """It never has a name, so even a crash leaves nothing behind."""

    def __init__(self, space: Space) -> None:
        with tempfile.TemporaryFile(buffering=0) as file:
            self.fd = os.dup(file.fileno())
        self.size = 0
        self._space = space

    def append(self, data: bytes | memoryview) -> None:
        self._space.count_disk(len(data))
        self.size += len(data)
        view = memoryview(data)
        while view:
            view = view[os.pwrite(self.fd, view, self.size - len(view)) :]

    def close(self) -> None:
        os.close(self.fd)
        self._space.count_disk(-self.size)
