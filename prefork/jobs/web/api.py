"""The JSON API: a method, a path and parameters in; a status and a document out. Calls block on the store."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from prefork.jobs import InvalidJob, Job, Queue, StoreError, summary
from prefork.jobs.codec import MAX_BYTES
from prefork.jobs.web.refusal import Refusal, no_such_job, wrong_method

Document = dict[str, Any]
Answer = tuple[int, Document]

MAX_PAGE = 200
PREVIEW = 200
_LISTED = (
    *("id", "task", "state", "priority", "attempts", "max_attempts", "progress"),
    *("created_at", "run_at", "started_at", "finished_at"),
)


class Call(NamedTuple):
    queue: Queue
    job_id: str
    query: Mapping[str, str]
    body: bytes

    def job(self) -> Job[Any]:
        job = self.queue.get(self.job_id)
        if job is None:
            raise no_such_job()
        return job

    def number(self, name: str, default: int) -> int:
        text = self.query.get(name, str(default))
        if not re.fullmatch("[0-9]{1,9}", text):
            raise Refusal(400, f"{name} must be a whole number, 0 or more.")
        return int(text)

    def fields(self, **kinds: type) -> Document:
        """The body, which may have only these keys, with values of these types."""
        try:
            fields = json.loads(self.body or b"{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"The body is not JSON: {error}.") from None
        if not isinstance(fields, dict):
            raise Refusal(400, "The body must be a JSON object.")
        for name, value in fields.items():
            if name not in kinds:
                raise Refusal(400, f"{name!r:.60} is not a field. Choose from {', '.join(kinds)}.")
            if not isinstance(value, kinds[name]):
                raise Refusal(400, f"{name} must be a {kinds[name].__name__}, not {type(value).__name__}.")
        return fields


def stats(call: Call) -> Answer:
    return 200, call.queue.stats()


def throughput(call: Call) -> Answer:
    steps = call.queue.throughput(call.number("span", 600), call.number("step", 5))
    return 200, {"steps": [step._asdict() for step in steps]}


def list_jobs(call: Call) -> Answer:
    state: Any = call.query.get("state")
    jobs, cursor = call.queue.page(
        state,
        task=call.query.get("task"),
        search=call.query.get("search"),
        cursor=call.query.get("cursor"),
        limit=min(call.number("limit", 50), MAX_PAGE),
    )
    rows = [{name: getattr(job, name) for name in _LISTED} | _words(job, PREVIEW) for job in jobs]
    return 200, {"jobs": rows, "cursor": cursor}


def enqueue(call: Call) -> Answer:
    fields = call.fields(task=str, args=list, kwargs=dict, options=dict)
    task = call.queue.tasks.get(fields.get("task", ""))
    if task is None:
        raise Refusal(400, f"task must be one of: {', '.join(sorted(call.queue.tasks))}.")
    chosen = task.options(**fields.get("options", {}))
    return 201, _whole(chosen.enqueue(*fields.get("args", ()), **fields.get("kwargs", {})))


def show(call: Call) -> Answer:
    return 200, _whole(call.job())


def log(call: Call) -> Answer:
    return 200, {"lines": call.job().log(call.number("offset", 0), call.number("limit", 1000))}


def retry(call: Call) -> Answer:
    job = call.job()
    if not job.retry():
        why = "Another job has its unique key" if job.done else f"The job is {job.state}"
        raise Refusal(409, f"{why}, so it cannot be retried.")
    return 200, _whole(job)


def cancel(call: Call) -> Answer:
    job = call.job()
    if not job.cancel():
        raise Refusal(409, f"The job is {job.state} already.")
    return 200, _whole(job)


def remove(call: Call) -> Answer:
    if not call.queue.remove(call.job_id):
        raise no_such_job()
    return 200, {"removed": call.job_id}


def pause(call: Call) -> Answer:
    call.queue.pause(call.fields(task=str).get("task"))
    return 200, {"paused": call.queue.paused()}


def resume(call: Call) -> Answer:
    call.queue.resume(call.fields(task=str).get("task"))
    return 200, {"paused": call.queue.paused()}


ROUTES: dict[str, dict[str, Callable[[Call], Answer]]] = {
    "/api/stats": {"GET": stats},
    "/api/throughput": {"GET": throughput},
    "/api/pause": {"POST": pause},
    "/api/resume": {"POST": resume},
    "/api/jobs": {"GET": list_jobs, "POST": enqueue},
    "/api/jobs/ID": {"GET": show, "DELETE": remove},
    "/api/jobs/ID/log": {"GET": log},
    "/api/jobs/ID/retry": {"POST": retry},
    "/api/jobs/ID/cancel": {"POST": cancel},
}


def answer(queue: Queue | None, method: str, path: str, query: Mapping[str, str], body: bytes) -> Answer:
    job_id = ""
    if named := re.fullmatch("/api/jobs/([^/]+)(.*)", path):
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


def _words(job: Job[Any], most: int) -> Document:
    return {"call": summary.call(job, most), "note": summary.note(job, most)}


def _whole(job: Job[Any]) -> Document:
    return job.details() | _words(job, MAX_BYTES)
