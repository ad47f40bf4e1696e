"""What a worker has done with its current batch, where the keeper can read it even after a crash.

It is a file in memory with one JSON value a line: the claims; then, for each in turn, the time at
which it began and its outcome. So a dead worker's finished jobs are not run again, and only the
one that was running is charged an attempt. Its times are the host's monotonic clock.
"""

import json
import os
from typing import NamedTuple

from prefork.jobs import rules
from prefork.jobs.codec import dumps
from prefork.jobs.model import Claim, Outcome


class Progress(NamedTuple):
    claims: list[Claim]
    outcomes: list[Outcome]
    running: Claim | None = None
    since: float = 0.0


class Journal:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._size = 0

    def start(self, claims: list[Claim]) -> None:
        os.ftruncate(self.fd, 0)
        self._size = 0
        self._append(f"{dumps([claim[:-1] for claim in claims])}\n".encode())

    def begin(self, now: float) -> None:
        self._append(b"%.6f\n" % now)

    def end(self, outcome: Outcome) -> None:
        self._append(f"{dumps(outcome[2:])}\n".encode())

    def read(self) -> Progress:
        """Two reads that agree cannot be parts of two batches. If they differ, the worker is not stuck."""
        size = os.fstat(self.fd).st_size
        data = os.pread(self.fd, size, 0)
        lines = data.split(b"\n")[:-1]
        if not lines or data != os.pread(self.fd, size + 1, 0):
            return Progress([], [])
        rows, *steps = json.loads(b"[%s]" % b",".join(lines))
        claims = [Claim._make([*row, ""]) for row in rows]
        outcomes = [Outcome(c.id, c.token, *end) for c, end in zip(claims, steps[1::2], strict=False)]
        if len(steps) % 2:
            return Progress(claims, outcomes, claims[len(outcomes)], steps[-1])
        return Progress(claims, outcomes)

    def close(self) -> None:
        os.close(self.fd)

    def _append(self, line: bytes) -> None:
        self._size += os.pwrite(self.fd, line, self._size)


def account_for(claims: list[Claim], outcomes: list[Outcome]) -> list[Outcome]:
    """An outcome for each claim: the one that is known, or else it had not begun and is returned."""
    known = {(outcome.id, outcome.token): outcome for outcome in outcomes}
    return [known.get((claim.id, claim.token)) or rules.returned(claim) for claim in claims]
