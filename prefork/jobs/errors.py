"""What the queue raises."""

from prefork.errors import PreforkError


class InvalidJob(PreforkError, TypeError, ValueError):
    """An argument or option was refused, and nothing was stored."""


class StoreError(PreforkError):
    """The store is down, full, locked or otherwise of no use."""


class StoreUnfit(StoreError):
    """Waiting will not help: the store has to be mended, or another chosen."""


class JobNotFound(PreforkError, LookupError):
    """The job was removed, by a person or by retention."""


class JobFailed(PreforkError):
    """The job used up its attempts. The worker's traceback is attached as a note."""


class JobCancelled(PreforkError):
    """The job was cancelled before it had a result."""


class WaitTimeout(PreforkError, TimeoutError):
    """The job was not done in time. It carries on."""
