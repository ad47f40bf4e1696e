"""A durable job queue. Importing it opens nothing and loads no store's driver."""

from prefork.jobs.context import RunningJob, current_job
from prefork.jobs.errors import (
    Fail,
    InvalidJob,
    JobCancelled,
    JobFailed,
    JobNotFound,
    JobStopped,
    Retry,
    StoreError,
    WaitTimeout,
)
from prefork.jobs.failures import Failures
from prefork.jobs.job import Job
from prefork.jobs.model import FINISHED, STATES, Event, State, Throughput, WorkerInfo
from prefork.jobs.queue import Page, Queue
from prefork.jobs.rules import Backoff
from prefork.jobs.schedules import Schedule
from prefork.jobs.selection import Selection
from prefork.jobs.task import Task
from prefork.jobs.waiting import Waiting

__all__ = [
    "FINISHED",
    "STATES",
    "Backoff",
    "Event",
    "Fail",
    "Failures",
    "InvalidJob",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobNotFound",
    "JobStopped",
    "Page",
    "Queue",
    "Retry",
    "RunningJob",
    "Schedule",
    "Selection",
    "State",
    "StoreError",
    "Task",
    "Throughput",
    "WaitTimeout",
    "Waiting",
    "WorkerInfo",
    "current_job",
]
