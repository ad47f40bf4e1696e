"""The same two jobs on each queue. `echo` returns its argument; `lag` how long ago it was enqueued.

Each module reads its store from BENCH_STORE, and gives `bench.jobs.trial` the names in `App`.
"""

from collections.abc import Callable
from typing import Protocol

WORKERS = "2"
PREFORK = ["-m", "prefork", "work", f"{__name__}.on_prefork:queue", "--workers", WORKERS]


class App(Protocol):
    WORK: list[str]
    """The arguments to Python that start the workers."""

    def enqueue(self, number: int) -> object: ...
    def enqueue_bulk(self, count: int) -> object: ...
    def results_stored(self) -> int: ...
    def enqueue_lag(self) -> Callable[[], float]:
        """Returns a function that fetches the result."""
