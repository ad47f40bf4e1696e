"""One call of the JSON API, and the reading of its input. Whatever does not fit is refused with its cause."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from prefork.jobs import Job, Queue
from prefork.jobs.web.refusal import Refusal, no_such_job

Document = dict[str, Any]
Answer = tuple[int, Document]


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

    def now(self) -> float:
        """By the store's clock, which all of a job's times go by. The caller's own may be wrong."""
        return self.queue.store.timers()[0]

    def fields(self, **kinds: type | tuple[type, ...]) -> Document:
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
            if not isinstance(value, kind := kinds[name]):
                usual = kind[0] if isinstance(kind, tuple) else kind
                raise Refusal(400, f"{name} must be a {usual.__name__}, not {type(value).__name__}.")
        return fields


def number(query: Mapping[str, str], name: str, default: int) -> int:
    text = query.get(name, str(default))
    if not re.fullmatch("[0-9]{1,9}", text):
        raise Refusal(400, f"{name} must be a whole number, 0 or more.")
    return int(text)
