"""A durable job queue. Importing it opens nothing and loads no store's driver."""

from prefork.jobs.context import RunningJob, current_job
from prefork.jobs.errors import InvalidJob, JobCancelled, JobFailed, JobNotFound, StoreError, WaitTimeout
from prefork.jobs.job import Job
from prefork.jobs.model import FINISHED, STATES, Event, State, Throughput, WorkerInfo
from prefork.jobs.queue import Page, Queue
from prefork.jobs.rules import Backoff
from prefork.jobs.task import Task

__all__ = [
    "FINISHED",
    "STATES",
    "Backoff",
    "Event",
    "InvalidJob",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobNotFound",
    "Page",
    "Queue",
    "RunningJob",
    "State",
    "StoreError",
    "Task",
    "Throughput",
    "WaitTimeout",
    "WorkerInfo",
    "current_job",
]
