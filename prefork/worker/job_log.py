"""A job worker's logging: records say which job made them, and no configuration can hide a failure."""

import logging
from collections.abc import Iterator
from typing import Any

from prefork.jobs.context import running
from prefork.jobs.model import Claim, Outcome

logger = logging.getLogger("prefork.jobs")


class JobLog:
    """`ours` is the handler that writes to standard error."""

    def __init__(self, ours: logging.Handler, as_json: bool, level: str) -> None:
        self._ours = ours
        self._level = logging.getLevelNamesMapping()[level.upper()]
        _label_records()
        for handler in filter(None, (ours, logging.lastResort)):
            handler.setFormatter(_Labelled(as_json))

    def ended(self, claim: Claim, outcome: Outcome, seconds: float) -> None:
        if outcome.state == "failed":
            cause = "\n".join(dict.fromkeys(filter(None, (outcome.error, outcome.traceback)))).rstrip()
            self._insist(logging.ERROR, claim, "has failed. %s", cause)
        elif outcome.error:
            facts = claim.attempt, outcome.delay, outcome.error
            self._insist(logging.WARNING, claim, "failed attempt %d, and runs again in %.1fs. %s", *facts)
        elif self._level <= logging.DEBUG:
            self._insist(logging.DEBUG, claim, "is %s after %.3fs.", outcome.state, seconds)

    def _insist(self, level: int, claim: Claim, text: str, *values: object) -> None:
        """Where the app's logging sends it; or, if that is nowhere, to standard error."""
        if level < self._level:
            return
        label = {"job_id": claim.id, "job_task": claim.task}
        values = (claim.id, claim.task, *values)
        record = logger.makeRecord(
            logger.name, level, __file__, 0, f"Job %s (%s) {text}", values, None, extra=label
        )
        logger.disabled = False  # dictConfig disables each logger that it does not mention.
        handlers = list(_handlers(logger)) if logger.isEnabledFor(level) else []
        heard = logger.filter(record) and any(
            level >= each.level and each.filter(record) for each in handlers
        )
        if handlers:
            logger.handle(record)
        if not heard:
            self._ours.emit(record)


def _handlers(start: logging.Logger | None) -> Iterator[logging.Handler]:
    while start:
        yield from (each for each in start.handlers if not isinstance(each, logging.NullHandler))
        start = start.parent if start.propagate else None


class _Labelled(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        text, label = (
            super().format(record),
            {name: getattr(record, name, None) for name in ("job_id", "job_task")},
        )
        if not label["job_id"]:
            return text
        record.fields = label | getattr(record, "fields", {})
        if self._as_json or text.startswith(f"Job {label['job_id']}"):
            return text
        return f"[{label['job_task']} {label['job_id']}] {text}"


def _label_records() -> None:
    """A record factory would not do: `extra={"job_id": …}` raises if the factory has set that name."""
    make = logging.Logger.makeRecord

    def labelled(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record, job = make(*arguments, **keywords), running.get(None)
        vars(record).setdefault("job_id", job.id if job else None)
        vars(record).setdefault("job_task", job.task if job else None)
        return record

    logging.Logger.makeRecord = labelled  # type: ignore[method-assign]
