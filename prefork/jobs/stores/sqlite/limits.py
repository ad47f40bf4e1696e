"""Concurrency and rate limits, each for a whole task (the key is '') or for one of its keys.

A key that is at its limit has its head shut, which takes its whole line out of sight. So a claim
costs the same however many jobs or keys are being held back.
"""

import math
from collections.abc import Sequence
from typing import Any

from apsw import Connection

from prefork.jobs.model import Limit
from prefork.jobs.stores.base import POLL, RATE_SLACK

_GATE = "task = ? AND key = ?"


def wait(db: Connection, limit: Limit, task: str, key: str, now: float) -> float:
    """Seconds until another job may start; infinite if one has to end first."""
    gate = (task, key)
    if 0 < limit.concurrency <= db.execute(f"SELECT count(*) FROM places WHERE {_GATE}", gate).get:
        return math.inf
    next_start = limit.interval and db.execute(f"SELECT next_start FROM rates WHERE {_GATE}", gate).get
    seconds = (next_start or 0.0) - now
    # A longer wait is left from a lower rate, or from before the clock was set back.
    return seconds if 0 < seconds <= 2 * limit.interval else 0.0


def shut_if_full(db: Connection, limit: Limit, task: str, key: str, now: float) -> bool:
    """One that waits for a place is looked at again after a while, in case its limit has been raised."""
    if seconds := wait(db, limit, task, key, now):
        until = now + (2 * POLL if seconds == math.inf else seconds)
        db.execute(f"UPDATE heads SET shut_until = ? WHERE {_GATE}", (until, task, key))
    return bool(seconds)


def occupy(db: Connection, limit: Limit, task: str, key: str, worker: str, run: str, now: float) -> None:
    if limit.concurrency:
        db.execute("INSERT INTO places VALUES (?, ?, ?, ?)", (worker, run, task, key))
    if limit.interval:
        db.execute(
            "INSERT INTO rates VALUES (?1, ?2, ?3 + ?4)"
            " ON CONFLICT DO UPDATE SET next_start = min(max(next_start, ?3), ?5) + ?4",
            (task, key, now - RATE_SLACK, limit.interval, now),
        )


def vacate(db: Connection, worker: str, running: Sequence[str]) -> bool:
    """Free the worker's places but for those of the runs named, and say whether there were any."""
    places: list[Any] = db.execute("SELECT run, task, key FROM places WHERE worker = ?", (worker,)).fetchall()
    over = [place for place in places if place[0] not in running]
    for run, task, key in over:
        db.execute("DELETE FROM places WHERE worker = ? AND run = ?", (worker, run))
        db.execute(f"UPDATE heads SET shut_until = NULL WHERE {_GATE}", (task, key))
    return bool(over)
