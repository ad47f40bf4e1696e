"""What a worker has done with the jobs that it holds, where the keeper can read it even after a crash.

It is a file in memory with a page for each of the worker's threads, after a table of their lengths. A
page has one JSON value a line: the claims; then, for each in turn, the time at which it began and its
outcome. So a dead worker's finished jobs are not run again, and only those that were running are charged
an attempt. Its times are the host's monotonic clock.
"""

import mmap
import os
import weakref
from typing import NamedTuple

import msgspec

from prefork.jobs import rules
from prefork.jobs.model import Claim, Outcome

_PAGE = 4 << 20  # room for one job's largest outcome; only the last page can hold a batch
_encode = msgspec.json.Encoder().encode


class Progress(NamedTuple):
    claims: list[Claim]
    outcomes: list[Outcome]
    running: Claim | None = None
    since: float = 0.0


class Journal:
    """It owns `fd`, which is closed when the last of its readers lets go."""

    def __init__(self, fd: int, threads: int = 1) -> None:
        self.fd = fd
        weakref.finalize(self, os.close, fd).atexit = False
        table = 8 * threads
        if os.fstat(fd).st_size < table:
            os.ftruncate(fd, table)
        lengths = memoryview(mmap.mmap(fd, table)).cast("Q")
        self.pages = [JournalPage(fd, table + n * _PAGE, lengths[n : n + 1]) for n in range(threads)]

    def read(self) -> list[Progress]:
        return [page.read() for page in self.pages]


class JournalPage:
    """One thread writes it. A line counts once the length includes it, so none is ever seen in part."""

    def __init__(self, fd: int, offset: int, length: memoryview) -> None:
        self._fd = fd
        self._offset = offset
        self._length = length
        self._last = b"", Progress([], [])

    def start(self, claims: list[Claim]) -> None:
        self._length[0] = 0
        self._append(_encode([claim[:5] for claim in claims]) + b"\n")

    def begin(self, now: float) -> None:
        self._append(b"%.6f\n" % now)

    def end(self, outcome: Outcome) -> None:
        self._append(_encode(outcome[2:]) + b"\n")

    def read(self) -> Progress:
        """Two reads that agree cannot be parts of two batches. If they differ, the worker is not stuck."""
        data, (known, progress) = self._bytes(), self._last
        if data == known:
            return progress
        if not data or data != self._bytes():
            return Progress([], [])
        try:
            rows, *steps = msgspec.json.decode(b"[%s]" % data[:-1].replace(b"\n", b","))
        except msgspec.DecodeError:  # The worker began a new batch during both reads.
            return Progress([], [])
        claims = [Claim(*row) for row in rows]
        outcomes = [Outcome(c.id, c.token, *end) for c, end in zip(claims, steps[1::2], strict=False)]
        progress = Progress(claims, outcomes, *((claims[len(outcomes)], steps[-1]) if len(steps) % 2 else ()))
        self._last = data, progress
        return progress

    def _bytes(self) -> bytes:
        size = self._length[0]
        data = os.pread(self._fd, size, self._offset) if size else b""
        return data if size == self._length[0] else b""

    def _append(self, line: bytes) -> None:
        self._length[0] += os.pwrite(self._fd, line, self._offset + self._length[0])


def account_for(claims: list[Claim], outcomes: list[Outcome]) -> list[Outcome]:
    """An outcome for each claim: the one that is known, or else it had not begun and is returned."""
    known = {(outcome.id, outcome.token): outcome for outcome in outcomes}
    return [known.get((claim.id, claim.token)) or rules.returned(claim) for claim in claims]
