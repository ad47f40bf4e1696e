"""The queue's rules: priorities, attempts and backoff. Pure, and the same for every store.

An attempt is counted when the job is claimed, so a job that kills its worker cannot run for ever.
It is given back if the job had not begun, or was stopped through no fault of its own.

A job that was running when its worker died is a suspect, and runs next with no other beside it. Only a
job that was alone is charged for a death. The mark of a suspect is its last error.
"""

import json
import math
import random
import re
from dataclasses import astuple, dataclass
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from prefork.jobs.errors import InvalidJob
from prefork.jobs.model import Claim, Outcome, State
from prefork.jobs.stores.base import RATE_SLACK

Seconds = float | timedelta

PRIORITIES = {"low": 10, "normal": 0, "medium": -5, "high": -10, "critical": -15}
PRIORITY_RANGE = 1_000_000

MAX_SECONDS = 1e11
"""Three thousand years. More is a mistake, such as a time in milliseconds."""

CRASH_ATTEMPTS = 3
"""Runs allowed to a job that sets no `attempts` and whose worker keeps dying; also the default with `retry_on`."""

_DEATH = "The worker "
"""How a suspect's error begins. That of an exception begins with its type, which has no space in it."""


def seconds(name: str, value: Seconds, *, positive: bool = False) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, int | float) or not 0 <= value < MAX_SECONDS or (positive and not value):
        least = "above 0" if positive else "0 or more"
        raise InvalidJob(
            f"{name} must be a number of seconds or a timedelta, {least} and under 1e11, not {value!r}."
        )
    return float(value)


def at_least_one(name: str, value: int) -> int:
    if not isinstance(value, int) or value < 1:
        raise InvalidJob(f"{name} must be a whole number, 1 or more, not {value!r}.")
    return value


def interval_of(rate: str) -> float:
    """Seconds between starts. They are spaced evenly, so that no stretch of a second, minute or hour has more."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) */ *([smh])", rate.strip()) if isinstance(rate, str) else None
    if not match or not float(match[1]):
        raise InvalidJob(f"rate must be like '20/s', '100/m' or '5/h', not {rate!r}.")
    return ({"s": 1, "m": 60, "h": 3600}[match[2]] + RATE_SLACK) / float(match[1])


def priority_number(priority: int | str) -> int:
    if isinstance(priority, int) and abs(priority) <= PRIORITY_RANGE:
        return int(priority)
    if isinstance(priority, str) and priority in PRIORITIES:
        return PRIORITIES[priority]
    raise InvalidJob(
        f"priority must be one of {', '.join(PRIORITIES)}, or a whole number within "
        f"±{PRIORITY_RANGE:,} (lower runs first), not {priority!r}."
    )


@dataclass(frozen=True)
class Backoff:
    """The wait before another attempt. `jitter` takes a random share, up to that much, off each wait."""

    delay: float
    factor: float = 1.0
    cap: float = 3600.0
    jitter: float = 0.0

    def __post_init__(self) -> None:
        seconds("backoff", self.delay)
        seconds("The backoff's cap", self.cap)
        if not (1 <= self.factor < math.inf and 0 <= self.jitter <= 1):
            raise InvalidJob("A backoff needs a factor of 1 or more and a jitter from 0 to 1.")

    @classmethod
    def fixed(cls, delay: Seconds) -> "Backoff":
        wait = seconds("backoff", delay)
        return cls(wait, cap=wait)

    @classmethod
    def exponential(
        cls, delay: Seconds = 1.0, *, factor: float = 2.0, cap: Seconds = 3600.0, jitter: float = 0.0
    ) -> "Backoff":
        return cls(seconds("backoff", delay), float(factor), seconds("The backoff's cap", cap), jitter)

    def after(self, attempt: int) -> float:
        try:
            wait = min(self.cap, self.delay * math.pow(self.factor, attempt - 1))
        except OverflowError:
            wait = self.cap if self.delay else 0.0
        return wait * (1 - self.jitter * random.random())


DEFAULT_BACKOFF = Backoff.exponential(jitter=0.25)


class AttemptPolicy(NamedTuple):
    """Stored with each job, so that a process without the app's code can apply it.

    A new field goes at the end of the JSON list, with a default: readers pass over what they do not know.
    """

    attempts: int | None = None
    timeout: float | None = None
    backoff: Backoff = DEFAULT_BACKOFF
    joins: bool = False  # The job comes after others.

    def encode(self) -> str:
        fields = [self.attempts, self.timeout, *astuple(self.backoff), *([True] if self.joins else [])]
        return json.dumps(fields, separators=(",", ":"))


@lru_cache(maxsize=256)
def decode_policy(text: str) -> AttemptPolicy:
    attempts, timeout, *rest = json.loads(text)
    return AttemptPolicy(attempts, timeout, Backoff(*rest[:4]), any(rest[4:5]))


def succeeded(claim: Claim, result: str) -> Outcome:
    return Outcome(claim.id, claim.token, "complete", result)


def failed(claim: Claim, error: str, traceback: str | None = None, *, final: bool = False) -> Outcome:
    """The job raised or ran out of time."""
    policy = decode_policy(claim.policy)
    if final or claim.attempt >= (policy.attempts or 1):
        return Outcome(claim.id, claim.token, "failed", None, error, traceback)
    delay = policy.backoff.after(claim.attempt)
    return Outcome(claim.id, claim.token, "delayed" if delay else "queued", None, error, traceback, delay)


def timed_out(claim: Claim, traceback: str | None = None) -> Outcome:
    return failed(claim, f"Timed out after {decode_policy(claim.policy).timeout:g} s.", traceback)


def postponed(claim: Claim, after: float | None) -> Outcome:
    """The job asked to be run again. If it was a suspect, it has cleared itself."""
    delay = decode_policy(claim.policy).backoff.after(claim.attempt) if after is None else after
    state: State = "delayed" if delay else "queued"
    return Outcome(
        claim.id, claim.token, state, error="" if is_suspect(claim) else None, delay=delay, refund=True
    )


def crashed(claim: Claim, how: str, *, alone: bool = True) -> Outcome:
    """The job's worker died. Most likely that was not the job's doing, so it does not back off.

    `how` completes "The worker …".
    """
    error = f"{_DEATH}{how}."
    if not alone:
        return returned(claim)._replace(error=error)
    spent = claim.attempt >= (decode_policy(claim.policy).attempts or CRASH_ATTEMPTS)
    return Outcome(claim.id, claim.token, "failed" if spent else "queued", None, error)


def is_suspect(claim: Claim) -> bool:
    return claim.last_error is not None and claim.last_error.startswith(_DEATH)


def returned(claim: Claim) -> Outcome:
    """The job goes back to its place in line as if it had never been claimed."""
    return Outcome(claim.id, claim.token, "queued", refund=True)


def abandoned(claims: list[Claim], how: str) -> list[Outcome]:
    """A whole host is gone, and with it the knowledge of which of a worker's jobs had begun.

    A lone job had. A batch is cut down to its running job within moments, so one that is still
    whole had only just been claimed, and none of it is charged. Nor are jobs that ran side by side.
    """
    return [crashed(claims[0], how)] if len(claims) == 1 else [returned(claim) for claim in claims]
