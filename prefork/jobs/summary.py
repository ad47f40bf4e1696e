"""A job in a few words, for the lists of the command line and the dashboard."""

from typing import Any

from prefork.jobs.job import Job


def call(job: Job[Any], most: int) -> str:
    """The job as a Python call, with at most so many characters of arguments."""
    arguments = [*map(repr, job.args), *(f"{name}={value!r}" for name, value in job.kwargs.items())]
    return f"{job.task}({_shorten(', '.join(arguments), most)})"


def note(job: Job[Any], most: int) -> str:
    """The latest word from the job: its message, its error or its result."""
    if job.state == "active":
        return _shorten(job.message or "", most)
    return _shorten(job.error or job.record.result or "", most)


def _shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
