"""Failed jobs, grouped by what went wrong."""

import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from prefork.jobs.job import Job


class Failures(NamedTuple):
    """Failed jobs of one task whose errors differ only in numbers, ids, addresses and quoted text.

    `error` is the newest one's, and `search` is the start that they all have in common. `kind` names
    the group, and stays the same as jobs come and go.
    """

    task: str
    error: str
    jobs: int
    newest: str
    last_at: float
    search: str
    kind: str


_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\S+@\S+|[\w-]*\d[\w-]*""")


def group_failures(jobs: Iterable[Job[Any]]) -> list[Failures]:
    """The largest group comes first."""
    groups: dict[str, Failures] = {}
    for job in jobs:
        error, ended = (job.error or "")[:300], job.finished_at or 0.0
        kind, _, rest = error.partition(": ") if re.match(r"\w+: ", error) else ("", "", error)
        name = "\n".join((job.task, kind, _PARTICULARS.sub("", rest)))
        old = groups.get(name) or Failures(job.task, error, 0, job.id, ended, error, name)
        common = os.path.commonprefix([old.search, error])  # noqa: RUF071 - these are not paths
        groups[name] = old._replace(jobs=old.jobs + 1, last_at=max(old.last_at, ended), search=common)
    return sorted(groups.values(), key=lambda group: -group.jobs)
