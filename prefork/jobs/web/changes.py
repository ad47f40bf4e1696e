"""The calls that retry, cancel and remove jobs: one, several by id, or all that a filter finds.

A caller that says what it saw, by a job's version or a count's cursor and time, changes nothing else.
"""

import math
from functools import partial
from types import NoneType
from typing import Any

from prefork.jobs import Job
from prefork.jobs.model import APPLIES_TO, STATES, Action
from prefork.jobs.web.call import Answer, Call, Document
from prefork.jobs.web.refusal import Refusal

_FILTER = ("state", "task", "search")
_TEXT = (str, NoneType)


def change_one(action: Action, call: Call) -> Job[Any]:
    """Returns the job as it is afterwards, or as it was if it is gone."""
    job, version = call.job(), call.query.get("version")
    if not call.queue.apply(action, {job.id: version} if version else [job.id]):
        raise Refusal(409, _why_not(action, call.job(), version))
    return call.queue.get(job.id) or job


def _why_not(action: Action, job: Job[Any], version: str | None) -> str:
    if version and version != job.version:
        news = "has run again" if version.startswith(job.state) else "has changed"
        return f"The job {news} since it was shown, and is now {job.state}. Nothing was done."
    if action != "retry":
        return f"The job is {job.state} already."
    if job.done:
        return "Another job has its unique key, so it cannot be retried."
    return f"The job is {'waiting for others' if job.state == 'delayed' else job.state}, so it cannot be retried."


def count(call: Call) -> Answer:
    """What `change_many` would find, by state."""
    action: Any = call.query.get("action", "remove")
    chosen: Any = call.query.get("state")
    as_of = call.now()
    tallies = {
        state: call.queue.select(state, task=call.query.get("task"), search=call.query.get("search")).count(
            action
        )
        for state in ([chosen] if chosen else APPLIES_TO.get(action, STATES))
    }
    return 200, {
        "jobs": sum(tally.jobs for tally in tallies.values()),
        "states": {state: tally.jobs for state, tally in tallies.items() if tally.jobs},
        "cursor": min((tally.cursor for tally in tallies.values() if tally.cursor), default=None),
        "as_of": as_of,
    }


def change_many(action: Action, call: Call) -> Answer:
    fields = call.fields(
        ids=(list, dict), state=_TEXT, task=_TEXT, search=_TEXT, cursor=str, as_of=(float, int)
    )
    if "ids" in fields:
        return 200, _by_ids(action, call, fields)
    if not any(map(fields.get, (*_FILTER, "cursor"))):
        raise Refusal(400, "Say which jobs: give ids, or any of state, task and search.")
    state, task, search = (fields.get(name) or None for name in _FILTER)
    selection = call.queue.select(state, task=task, search=search)
    step_from = partial(selection.step, action, as_of=fields.get("as_of", math.inf))
    found, changed, cursor = step_from(fields.get("cursor"))
    while cursor and "cursor" not in fields:
        step = step_from(cursor)
        found, changed, cursor = found + step.found, changed + step.changed, step.cursor
    return 200, {"found": found, "changed": changed, "cursor": cursor}


def _by_ids(action: Action, call: Call, fields: Document) -> Document:
    ids = fields.pop("ids")
    if any(fields.values()):
        raise Refusal(400, "Give either ids or a filter, not both.")
    if not all(isinstance(each, str) for each in ids):
        raise Refusal(400, "Each of the ids must be a string.")
    return {"found": len(set(ids)), "changed": call.queue.apply(action, ids), "cursor": None}
