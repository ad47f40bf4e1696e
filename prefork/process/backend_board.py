"""Shared memory in which a proxy worker counts what each backend does. Pages that are never touched cost nothing."""

import mmap
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

Row: TypeAlias = "memoryview[float]"

# A row's cells. From 100 on, each counts the answers with that status.
FAILURES, SECONDS, ASIDE = range(3)
FIRST_STATUS, CELLS = 100, 600

_ROWS, _NAME = 1024, 128
_ROW = 8 * CELLS


class BackendBoard:
    """The names come first, and then a row for each. With no `fd` it is this process's alone."""

    SIZE = _ROWS * (_NAME + _ROW)

    def __init__(self, fd: int = -1) -> None:
        self._memory = memoryview(mmap.mmap(fd, self.SIZE))
        self._unseen = memoryview(bytearray(_ROW)).cast("d")
        self._free = [*reversed(range(_ROWS))]
        self._numbers: dict[str, int] = {}
        self._takers: Counter[str] = Counter()

    def take_row(self, address: str) -> Row:
        """Services that have the same backend share its row. Past the last row, counts go unseen."""
        self._takers[address] += 1
        if address not in self._numbers and self._free:
            self._numbers[address] = number = self._free.pop()
            self._row(number).cast("B")[:] = bytes(_ROW)
            self._name(number)[:] = address.encode(errors="replace")[:_NAME].ljust(_NAME, b"\0")
        return self._row(self._numbers[address]) if address in self._numbers else self._unseen

    def give_up_row(self, address: str) -> Row:
        """Returns a row that nobody reads, for the requests that are still in flight."""
        self._takers -= Counter([address])
        if address in self._numbers and not self._takers[address]:
            self._free.append(number := self._numbers.pop(address))
            self._name(number)[:] = bytes(_NAME)
        return self._unseen

    def rows(self) -> Iterator[tuple[str, Row]]:
        for number in range(_ROWS):
            if self._memory[number * _NAME]:
                yield bytes(self._name(number)).rstrip(b"\0").decode(errors="replace"), self._row(number)

    def _name(self, number: int) -> memoryview:
        return self._memory[number * _NAME : (number + 1) * _NAME]

    def _row(self, number: int) -> Row:
        start = _ROWS * _NAME + number * _ROW
        return self._memory[start : start + _ROW].cast("d")
