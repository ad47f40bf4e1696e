"""What the queue raises."""

from datetime import timedelta

from prefork.errors import PreforkError


class InvalidJob(PreforkError, TypeError, ValueError):
    """An argument or option was refused, and nothing was stored."""


class StoreError(PreforkError):
    """The store is down, full, locked or otherwise of no use."""


class StoreUnfit(StoreError):
    """Waiting will not help: the store has to be mended, or another chosen."""


class Retry(Exception):
    """Raise this in a task to have the job run again `after` so long, or after its backoff. No attempt is used."""

    def __init__(self, after: float | timedelta | None = None) -> None:
        from prefork.jobs.rules import seconds

        super().__init__(after)
        self.after = None if after is None else seconds("after", after)


class Fail(Exception):
    """Raise this in a task to fail the job with no further attempt."""


class JobStopped(BaseException):
    """Raised inside a job that is past its timeout, or cancelled. `except Exception` lets it by."""


class JobNotFound(PreforkError, LookupError):
    """The job was removed, by a person or by retention."""


class JobFailed(PreforkError):
    """The job used up its attempts. The worker's traceback is attached as a note."""


class JobCancelled(PreforkError):
    """The job was cancelled before it had a result."""


class WaitTimeout(PreforkError, TimeoutError):
    """The job was not done in time. It carries on."""
