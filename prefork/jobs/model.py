"""The plain values that pass between the queue, its workers and a store.

                 ┌──────────── retry ────────────┐
                 ▼                               │
    delayed ─▶ queued ─▶ active ─▶ complete, failed or cancelled
       ▲         ▲         │
       └─────────┴─────────┘ another attempt

A job that waits for other jobs is delayed, and has no time until they are complete.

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

Action = Literal["retry", "cancel", "remove"]
APPLIES_TO: dict[Action, tuple[State, ...]] = {
    "retry": ("delayed", *FINISHED),
    "cancel": UNFINISHED,
    "remove": STATES,
}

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
    key: str | None = None
    expires_at: float | None = None
    awaits: int = 0  # how many jobs it runs after
    attempts: int = 0
    worker: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    progress: float = 0.0
    message: str | None = None
    error: str | None = None
    traceback: str | None = None
    result: str | None = None


class Seen(NamedTuple):
    """A job as somebody saw it. With no state, it stands for the job whatever has become of it."""

    id: str
    state: State | None = None
    moment: float = 0.0  # when it finished, or else when it last started: this tells its runs apart

    @classmethod
    def of(cls, record: Record) -> "Seen":
        return cls(record.id, record.state, record.finished_at or record.started_at or 0.0)


class Order(NamedTuple):
    """What the jobs of one enqueue have in common."""

    task: str
    policy: str
    priority: int = 0
    delay: float = 0.0
    run_at: float | None = None
    expires_in: float | None = None
    expires_at: float | None = None
    after: Sequence[str] = ()
    enqueuer: str | None = None  # the running job that asks; it hands its unique key on to a successor


class Entry(NamedTuple):
    """What is particular to one new job. A job that has one of the `aliases` is the same job, too."""

    arguments: str
    unique: str | None = None
    key: str | None = None
    aliases: Sequence[str] = ()


class Placement(NamedTuple):
    """What the store decided for the jobs of one enqueue. Their serials follow `serial`."""

    state: State
    run_at: float | None
    expires_at: float | None
    serial: int


_UNBEGUN = Record("", "", "queued", 0, "", "")[Record._fields.index("attempts") :]


def new_records(order: Order, entries: Sequence[Entry], placement: Placement, secrets: str) -> list[Record]:
    """The entries as they are when just stored."""
    task, policy, priority = order[:3]
    state, run_at, expires_at, last = placement
    rest = (expires_at, len(order.after), *_UNBEGUN)
    records, start = [], 0
    for serial, (arguments, unique, key, _) in enumerate(entries, last + 1):
        job_id = serial.to_bytes(SERIAL_DIGITS // 2).hex() + secrets[start : start + SECRET_DIGITS]
        start += SECRET_DIGITS
        fields = (job_id, task, state, priority, policy, arguments, unique, run_at, key)
        records.append(tuple.__new__(Record, fields + rest))  # twice as quick as Record(...)
    return records


class Claim(NamedTuple):
    """One attempt at a job. Only the bearer of its token can change the job."""

    id: str
    token: str
    task: str
    attempt: int
    policy: str
    arguments: str = ""
    key: str | None = None
    waited: float = 0.0  # seconds since the job was due
    last_error: str | None = None

    @property
    def run(self) -> str:
        """Names this attempt among all attempts at all jobs."""
        return self.token + self.id


class Outcome(NamedTuple):
    """How a claim ended. A refund gives the attempt back.

    It leaves the last error in place, unless it has an `error` to replace it, or an empty one to clear it.
    """

    id: str
    token: str
    state: State
    result: str | None = None
    error: str | None = None
    traceback: str | None = None
    delay: float = 0.0
    refund: bool = False
    key: str | None = None  # for a job that was stored without the key that its task's limits go by


class Lease(NamedTuple):
    """A worker's hold on whatever it has claimed. `origin` tells which master started it."""

    worker: str
    origin: str
    seconds: float
    tasks: Sequence[str] = ()


class Limit(NamedTuple):
    """What holds a task's jobs back, over all hosts: all of them together, or those of each key. 0 is none."""

    concurrency: int = 0
    interval: float = 0.0  # between starts
    keyed: bool = False


class Demand(NamedTuple):
    """A worker's request for up to `most` jobs.

    It gets the first job in line that is of one of its `tasks`, not paused and within its limit. If
    that task is one of `together`, the jobs behind it follow for as long as theirs are too.

    A job under a concurrency limit takes a place, and keeps it, even if it is cancelled, until its
    worker leaves or makes a demand that does not list it as `running`.
    """

    lease: Lease
    token: str
    most: int
    together: Sequence[str]
    limits: Mapping[str, Limit]
    tasks: Sequence[str]
    crew: str = ""  # the same for all workers that have the same tasks: waking one of them is enough
    running: Sequence[str] = ()


class Batch(NamedTuple):
    claims: list[Claim]
    next_due: float | None = None
    """Seconds until the next job that is delayed, or held back by a rate, may run."""


class WorkerInfo(NamedTuple):
    """A worker on any host, named HOST:PID:SUFFIX."""

    name: str
    origin: str
    expired: bool
    tasks: Sequence[str] | None = ()  # None for a worker that an upgrade of the store has shut out


class ScheduleRow(NamedTuple):
    """A periodic task's row. `plan` is JSON that the store only compares, and replaces."""

    task: str
    plan: str
    last_job: str | None


class LogRun(NamedTuple):
    """Where one run's lines begin in a job's log. A retry by hand counts its attempts from 1 again."""

    line: int
    attempt: int
    started_at: float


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
    """`text` is sought in the task's name, arguments, unique key, message, result and error, ignoring ASCII case."""

    state: State | None
    task: str | None
    text: str | None

    @property
    def id_start(self) -> str | None:
        """The text, if it could be the start of an id, which then matches too."""
        return self.text.lower() if self.text and re.fullmatch("[0-9a-fA-F]{6,40}", self.text) else None
