"""Each task's counts since the server started: the living job workers' boards, plus what the dead ones' last said."""

from collections.abc import Iterable
from operator import add

from prefork.process.task_board import CELLS, FAILURES, RUNS, TaskBoard

Rows = dict[str, list[float]]


class TaskTotals:
    def __init__(self) -> None:
        self.boards: dict[int, TaskBoard] = {}  # by worker
        self._of_the_dead: Rows = {}

    def retire(self, worker: int, charged: Iterable[str]) -> None:
        """`charged` has the task of each job whose attempt failed because the worker died."""
        if board := self.boards.pop(worker, None):
            _add(self._of_the_dead, board)
            for task in charged:
                self._of_the_dead[task][RUNS] += 1
                self._of_the_dead[task][FAILURES] += 1

    def read(self) -> Rows:
        rows = dict(self._of_the_dead)
        for board in self.boards.values():
            _add(rows, board)
        return dict(sorted(rows.items()))


def _add(rows: Rows, board: TaskBoard) -> None:
    for task, row in board.rows.items():
        rows[task] = list(map(add, rows.get(task, [0.0] * CELLS), row))
