"""Each backend's counts for as long as it is listed: the living proxy workers' boards, plus the dead ones' last."""

from collections.abc import Iterable
from operator import add

from prefork.process import system
from prefork.process.backend_board import ASIDE, CELLS, BackendBoard
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor

Rows = dict[str, list[float]]


class BackendTotals:
    def __init__(self, supervisor: Supervisor) -> None:
        self._boards: dict[int, BackendBoard] = {}  # by worker
        self._of_the_dead: Rows = {}
        supervisor.on("fork", self._on_fork)
        supervisor.on("exit", self._on_exit)

    def _on_fork(self, child: Child) -> None:
        if child.record.slot.pool == "http":
            child.fds["backends"] = system.anonymous_file("backends", BackendBoard.SIZE)
            self._boards[child.id] = BackendBoard(child.fds["backends"])

    def _on_exit(self, child: Child, _status: object) -> None:
        if child.id in self._boards:
            # A backend that no worker lists any more is forgotten, so turnover adds no series.
            listed = self.read().keys() or self._of_the_dead.keys()
            rows = _summed([self._boards.pop(child.id)], self._of_the_dead)
            self._of_the_dead = {address: row for address, row in rows.items() if address in listed}
            for row in self._of_the_dead.values():
                row[ASIDE] = 0

    def read(self) -> Rows:
        listed = {address for board in self._boards.values() for address, _ in board.rows()}
        rows = _summed(self._boards.values(), self._of_the_dead)
        return {address: rows[address] for address in sorted(listed & rows.keys())}


def _summed(boards: Iterable[BackendBoard], start: Rows) -> Rows:
    rows = dict(start)
    for board in boards:
        for address, row in board.rows():
            rows[address] = list(map(add, rows.get(address, [0.0] * CELLS), row))
    return rows
