"""The JSON API: a method, a path and parameters in; a status and a document out. Calls block on the store."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from prefork.jobs import InvalidJob, Job, Queue, StoreError, summary
from prefork.jobs.codec import MAX_BYTES
from prefork.jobs.model import APPLIES_TO, EVERY_TASK
from prefork.jobs.rules import at_least_one
from prefork.jobs.web import changes
from prefork.jobs.web.call import Answer, Call, Document, number
from prefork.jobs.web.refusal import Refusal, wrong_method

MAX_PAGE = 200
PREVIEW = 200
MAX_GROUPS = 50
_LISTED = (
    *("id", "version", "task", "state", "priority", "attempts", "max_attempts", "progress"),
    *("created_at", "run_at", "started_at", "finished_at"),
)


def stats(call: Call) -> Answer:
    return 200, call.queue.stats() | {"known_tasks": _known_tasks(call.queue), "as_of": call.now()}


def throughput(call: Call) -> Answer:
    steps = call.queue.throughput(number(call.query, "span", 600), number(call.query, "step", 5))
    return 200, {"steps": [step._asdict() for step in steps]}


def failures(call: Call) -> Answer:
    groups = call.queue.failures(call.query.get("task"))
    return 200, {
        "groups": [group._asdict() for group in groups[:MAX_GROUPS]],
        "jobs": sum(group.jobs for group in groups),
        "as_of": call.now(),
    }


def list_jobs(call: Call) -> Answer:
    if ids := call.query.get("ids"):
        jobs, cursor = list(call.queue.get_many(ids.split(",")).values()), None
    else:
        jobs, cursor = _page(call)
    rows = [
        {name: getattr(job, name) for name in _LISTED} | words
        for job, words in zip(jobs, _words(call, jobs, PREVIEW), strict=True)
    ]
    return 200, {"jobs": rows, "cursor": cursor}


def _page(call: Call) -> tuple[list[Job[Any]], str | None]:
    """It asks for one job too many, to learn whether a full page is the last."""
    state: Any = call.query.get("state")
    limit = min(at_least_one("limit", number(call.query, "limit", 50)), MAX_PAGE)
    task, search, cursor = map(call.query.get, ("task", "search", "cursor"))
    jobs, cursor = call.queue.page(state, task=task, search=search, cursor=cursor, limit=limit + 1)
    return (jobs[:limit], jobs[limit - 1].id) if len(jobs) > limit else (jobs, cursor)


def enqueue(call: Call) -> Answer:
    fields = call.fields(task=str, args=list, kwargs=dict, options=dict)
    task = call.queue.tasks.get(fields.get("task", ""))
    if task is None:
        raise Refusal(400, f"task must be one of: {', '.join(sorted(call.queue.tasks))}.")
    chosen = task.options(**fields.get("options", {}))
    return 201, _whole(call, chosen.enqueue(*fields.get("args", ()), **fields.get("kwargs", {})))


def show(call: Call) -> Answer:
    return 200, _whole(call, call.job())


def log(call: Call) -> Answer:
    return 200, {"lines": call.job().log(number(call.query, "offset", 0), number(call.query, "limit", 1000))}


def runs(call: Call) -> Answer:
    return 200, {"runs": [run._asdict() for run in call.job().log_runs()]}


def retry(call: Call) -> Answer:
    return 200, _whole(call, changes.change_one("retry", call))


def cancel(call: Call) -> Answer:
    return 200, _whole(call, changes.change_one("cancel", call))


def remove(call: Call) -> Answer:
    return 200, {"removed": changes.change_one("remove", call).id}


def pause(call: Call) -> Answer:
    """An unknown task is paused all the same, since a deploy may be about to bring it."""
    task = call.fields(task=str).get("task")
    call.queue.pause(task)
    document: Document = {"paused": call.queue.paused()}
    if task not in (None, EVERY_TASK, *_known_tasks(call.queue)):
        document["warning"] = f"No job or live worker has a task called {task}."
    return 200, document


def resume(call: Call) -> Answer:
    call.queue.resume(call.fields(task=str).get("task"))
    return 200, {"paused": call.queue.paused()}


ROUTES: dict[str, dict[str, Callable[[Call], Answer]]] = {
    "/api/stats": {"GET": stats},
    "/api/throughput": {"GET": throughput},
    "/api/failures": {"GET": failures},
    "/api/pause": {"POST": pause},
    "/api/resume": {"POST": resume},
    "/api/jobs": {"GET": list_jobs, "POST": enqueue},
    "/api/jobs/count": {"GET": changes.count},
    **{f"/api/jobs/{action}": {"POST": partial(changes.change_many, action)} for action in APPLIES_TO},
    "/api/jobs/ID": {"GET": show, "DELETE": remove},
    "/api/jobs/ID/log": {"GET": log},
    "/api/jobs/ID/runs": {"GET": runs},
    "/api/jobs/ID/retry": {"POST": retry},
    "/api/jobs/ID/cancel": {"POST": cancel},
}


def answer(queue: Queue | None, method: str, path: str, query: Mapping[str, str], body: bytes) -> Answer:
    job_id = ""
    if path not in ROUTES and (named := re.fullmatch("/api/jobs/([^/]+)(.*)", path)):
        job_id, path = named[1], f"/api/jobs/ID{named[2]}"
    if path not in ROUTES:
        raise Refusal(404, "There is nothing at this path.")
    if method not in ROUTES[path]:
        raise wrong_method(*ROUTES[path])
    if queue is None:
        raise Refusal(404, "This server runs no jobs. Start it with --jobs MODULE:QUEUE.")
    try:
        return ROUTES[path][method](Call(queue, job_id, query, body))
    except InvalidJob as error:
        raise Refusal(400, str(error)) from None
    except StoreError as error:
        raise Refusal(503, str(error)) from None


def _known_tasks(queue: Queue) -> list[str]:
    return sorted({*queue.tasks, *queue.live_tasks(), *queue.counts_by_task()})


def _words(call: Call, jobs: Sequence[Job[Any]], most: int) -> list[Document]:
    waiting, now = call.queue.waiting_for(*jobs), call.now()
    return [
        {
            "call": summary.call(job, most),
            "note": summary.note(job, most),
            "waiting": waiting[job.id]._asdict() if job.id in waiting else None,
            "as_of": now,
        }
        for job in jobs
    ]


def _whole(call: Call, job: Job[Any]) -> Document:
    return job.details() | _words(call, [job], MAX_BYTES)[0]
