"""The plain values that pass between the queue, its workers and a store.

                 ┌──────────── retry ────────────┐
                 ▼                               │
    delayed ─▶ queued ─▶ active ─▶ complete, failed or cancelled
       ▲         ▲         │
       └─────────┴─────────┘ another attempt

An id is the microsecond of the enqueue, made unique by the store, and then a secret. So ids sort
in the order of arrival, need no index of their own, and cannot be guessed. Times are Unix seconds
by the store's clock. Arguments, results and policies are JSON text here.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

State = Literal["queued", "delayed", "active", "complete", "failed", "cancelled"]
UNFINISHED: tuple[State, ...] = ("queued", "delayed", "active")
FINISHED: tuple[State, ...] = ("complete", "failed", "cancelled")
STATES = UNFINISHED + FINISHED

EVERY_TASK = "*"
"""Stands for the whole queue among the paused tasks."""

SERIAL_DIGITS = 14
SECRET_DIGITS = 26
is_id = re.compile(f"[0-9a-f]{{{SERIAL_DIGITS + SECRET_DIGITS}}}").fullmatch


def serial_of(job_id: str) -> int:
    return int(job_id[:SERIAL_DIGITS], 16)


def new_secrets(count: int) -> str:
    """All joined."""
    return os.urandom(count * SECRET_DIGITS // 2).hex()


def totals(counts: Iterable[tuple[str, State, int]], task: str | None = None) -> dict[State, int]:
    """Sum a store's counts by state, for one task or for all."""
    sums = dict.fromkeys(STATES, 0)
    for name, state, count in counts:
        if task in (None, name):
            sums[state] += count
    return sums


class Record(NamedTuple):
    """All that is stored about a job, except its log."""

    id: str
    task: str
    state: State
    priority: int
    policy: str
    arguments: str
    unique: str | None = None
    run_at: float | None = None
    attempts: int = 0
    worker: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    progress: float = 0.0
    message: str | None = None
    error: str | None = None
    traceback: str | None = None
    result: str | None = None


class Order(NamedTuple):
    """What the jobs of one enqueue have in common."""

    task: str
    policy: str
    priority: int
    delay: float
    run_at: float | None


class Entry(NamedTuple):
    """What is particular to one new job."""

    arguments: str
    unique: str | None


_UNBEGUN = Record("", "", "queued", 0, "", "")[8:]


def new_records(
    order: Order, entries: Sequence[Entry], state: State, run_at: float | None, after: int, secrets: str
) -> list[Record]:
    """The entries as they are when just stored, with the serials that follow `after`."""
    task, policy, priority, _, _ = order
    records, start = [], 0
    for serial, (arguments, key) in enumerate(entries, after + 1):
        job_id = serial.to_bytes(SERIAL_DIGITS // 2).hex() + secrets[start : start + SECRET_DIGITS]
        start += SECRET_DIGITS
        fields = (job_id, task, state, priority, policy, arguments, key, run_at)
        records.append(tuple.__new__(Record, fields + _UNBEGUN))  # twice as quick as Record(...)
    return records


class Claim(NamedTuple):
    """One attempt at a job. Only the bearer of its token can change the job."""

    id: str
    token: str
    task: str
    attempt: int
    policy: str
    arguments: str


class Outcome(NamedTuple):
    """How a claim ended. A refund gives the attempt back and leaves the last error in place."""

    id: str
    token: str
    state: State
    result: str | None = None
    error: str | None = None
    traceback: str | None = None
    delay: float = 0.0
    refund: bool = False


class Lease(NamedTuple):
    """A worker's hold on whatever it has claimed. `origin` tells which master started it."""

    worker: str
    origin: str
    seconds: float


class Demand(NamedTuple):
    """A worker's request for jobs.

    It gets the first job in line whose task is neither paused nor at its limit. If that task is
    quick, the jobs behind it follow for as long as theirs are quick too, up to `most`. A task with
    a limit is never quick, so a worker takes up at most one place under a limit.
    """

    lease: Lease
    token: str
    most: int
    quick: Sequence[str]
    limits: Mapping[str, int]


class Batch(NamedTuple):
    claims: list[Claim]
    next_due: float | None = None
    """Seconds until the next delayed job may run."""


class WorkerInfo(NamedTuple):
    """A worker on any host, named HOST:PID:SUFFIX."""

    name: str
    origin: str
    expired: bool


class Event(NamedTuple):
    """`name` is the state that the job entered, or "retrying", "progress" or "removed"."""

    name: str
    job_id: str
    task: str


class Throughput(NamedTuple):
    """How many jobs ended in the step that began at `time`."""

    time: int
    complete: int
    failed: int


class Filter(NamedTuple):
    """`text` is sought in the task's name, arguments, unique key and error, ignoring ASCII case."""

    state: State | None
    task: str | None
    text: str | None
