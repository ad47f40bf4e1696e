"""Whether memory has room for one more process. What a new one will weigh is judged by those that it will join."""

from collections.abc import Callable, Collection

from prefork.process import system
from prefork.process.memory import free_memory
from prefork.supervisor.records import WorkerRecord

_GROWTH = 1.1  # the new code, or its start, may take more than the old


def for_worker(pool: str, workers: Collection[WorkerRecord]) -> bool:
    free = free_memory()
    # Resident memory is quick to read and too high. Only if that says no is private memory worth counting.
    return any(
        _needed(pool, workers, weigh) < free for weigh in (system.resident_memory, system.private_memory)
    )


def lacking_for_template(pid: int | None) -> str | None:
    """Under --preload a template holds the app, and the old one must stay until its last worker has gone."""
    needed, free = system.resident_memory(pid) * _GROWTH, free_memory()
    if needed < free:
        return None
    return (
        f"A second copy of the app (--preload) needs about {needed / 2**20:.0f}M, and {max(free, 0) / 2**20:.0f}M "
        "is free. Restart the server, or set --max-surge to reload regardless."
    )


def _needed(pool: str, workers: Collection[WorkerRecord], weigh: Callable[[int | None], int]) -> float:
    """The pool's heaviest worker, and what each successor has yet to grow to match the worker that it relieves."""
    weights = {worker: weigh(worker.pid) for worker in workers}
    leaving = {worker.slot: weight for worker, weight in weights.items() if not worker.live}
    promised = sum(max(leaving.get(each.slot, 0) - weights[each], 0) for each in workers if each.live)
    heaviest = max((weights[each] for each in workers if each.slot.pool == pool), default=0)
    return heaviest * _GROWTH + promised
