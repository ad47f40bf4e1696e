"""Why a job has not begun, in words for an operator."""

import math
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from prefork.jobs.identity import Outline
from prefork.jobs.job import Job
from prefork.jobs.model import EVERY_TASK

if TYPE_CHECKING:
    from prefork.jobs.queue import Queue

NAMED = 20
"""How many of the jobs that one waits for are named."""


class Waiting(NamedTuple):
    """Why a job has not begun. `text` completes "It is waiting for …", and `jobs` names some of those."""

    reason: Literal["jobs", "time", "pause", "worker", "limit", "turn"]
    text: str
    jobs: tuple[str, ...] = ()


def explain(queue: "Queue", jobs: Iterable[Job[Any]]) -> dict[str, Waiting]:
    store = queue.store
    paused, staffed = cache(queue.paused), cache(queue.live_tasks)

    @cache
    def in_line(task: str, key: str | None) -> Waiting:
        if {task, EVERY_TASK} & set(paused()):
            return Waiting("pause", f"{'the queue' if EVERY_TASK in paused() else 'its task'} to be resumed")
        if task not in staffed():
            return Waiting("worker", f"a worker that has the task {task}")
        outline = Outline.decode(store.description(task))
        if outline.limit and (
            seconds := store.held_back(task, key or "" if outline.key else "", outline.limit)
        ):
            limit = f"{outline.concurrency} at once" if seconds == math.inf else outline.rate
            return Waiting(
                "limit", f"its limit of {limit}" + (f" for {outline.key} {key}" if outline.key else "")
            )
        return Waiting("turn", "its turn")

    found = {}
    for job in jobs:
        if job.state == "queued":
            found[job.id] = in_line(job.task, job.record.key)
        elif job.state == "delayed" and job.run_at is None:
            count, ids = store.unmet(job.id, NAMED)
            found[job.id] = Waiting(
                "jobs", f"{count:,} of the {job.record.awaits:,} jobs before it", tuple(ids)
            )
        elif job.state == "delayed":
            found[job.id] = Waiting("time", "its next attempt" if job.attempts else "its time")
    return found
