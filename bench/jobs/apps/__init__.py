"""The same jobs on each queue. `echo` returns its argument; `lag` how long ago it was enqueued; `wait` sleeps.

Each module reads its store from BENCH_STORE, and gives `bench.jobs.trial` the names in `App`.
"""

from collections.abc import Callable
from typing import Protocol

WORKERS = "2"
THREADS = "50"
NAP = 0.2
PREFORK = ["-m", "prefork", "work", f"{__name__}.on_prefork:queue", "--workers", WORKERS]


class App(Protocol):
    WORK: list[str]
    """The arguments to Python that start the workers."""
    WORK_IN_THREADS: list[str]
    """And one worker with many threads. RQ has none, nor `enqueue_waits`."""

    def enqueue(self, number: int) -> object: ...
    def enqueue_bulk(self, count: int) -> object: ...
    def enqueue_waits(self, count: int) -> object: ...
    def results_stored(self) -> int: ...
    def enqueue_lag(self) -> Callable[[], float]:
        """Returns a function that fetches the result."""
