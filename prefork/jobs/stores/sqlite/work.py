"""Claiming and settling: the steps of a worker's transaction."""

import heapq
from collections.abc import Sequence
from itertools import islice
from typing import Any

from apsw import Connection

from prefork.jobs.model import EVERY_TASK, Claim, Demand, Outcome, serial_of
from prefork.jobs.stores.base import BUCKET, CHUNK

THE_CLAIM = "serial = ? AND token = ?"
RENEW = """
    INSERT INTO workers VALUES (?, ?, ?, NULL) ON CONFLICT DO UPDATE SET expires = excluded.expires"""


def held(db: Connection, worker: str) -> list[Claim]:
    rows: Any = db.execute(
        "SELECT id, token, task, attempts, policy, '' FROM jobs INDEXED BY by_state"
        " WHERE state = 'active' AND worker = ?",
        (worker,),
    )
    return [Claim(*row) for row in rows]


def holds(db: Connection, claim: Claim) -> bool:
    return bool(db.execute(f"SELECT 1 FROM jobs WHERE {THE_CLAIM}", (serial_of(claim.id), claim.token)).get)


def settle(db: Connection, outcomes: Sequence[Outcome], now: float) -> None:
    complete = failed = 0
    execute = db.cursor().execute
    for job_id, token, state, result, error, traceback, delay, refund in outcomes:
        claim = (serial_of(job_id), token)
        if state == "complete":
            execute(
                "UPDATE jobs SET state = 'complete', token = NULL, finished_at = ?, progress = 100,"
                f" error = NULL, traceback = NULL, result = ? WHERE {THE_CLAIM}",
                (now, result, *claim),
            )
            complete += db.changes()
        elif refund:
            execute(
                f"UPDATE jobs SET state = 'queued', token = NULL, attempts = attempts - 1 WHERE {THE_CLAIM}",
                claim,
            )
        else:
            execute(
                "UPDATE jobs SET state = ?, token = NULL, finished_at = ?, run_at = coalesce(?, run_at),"
                f" error = ?, traceback = ? WHERE {THE_CLAIM}",
                (
                    state,
                    now if state == "failed" else None,
                    now + delay if delay else None,
                    error,
                    traceback,
                    *claim,
                ),
            )
            failed += state == "failed" and db.changes()
    if complete or failed:
        execute(
            "INSERT INTO throughput VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
            " SET complete = complete + excluded.complete, failed = failed + excluded.failed",
            (int(now) // BUCKET * BUCKET, complete, failed),
        )


def promote(db: Connection, now: float) -> float | None:
    """Queue the delayed jobs that are due, and return the seconds until the next is."""
    timetable = "FROM jobs INDEXED BY timetable WHERE state = 'delayed'"
    first: float | None = db.execute(f"SELECT min(run_at) {timetable}").get
    if first is not None and first <= now:
        db.execute(
            "UPDATE jobs SET state = 'queued' WHERE serial IN"
            f" (SELECT serial {timetable} AND run_at <= ? ORDER BY run_at LIMIT ?)",
            (now, CHUNK),
        )
        first = db.execute(f"SELECT min(run_at) {timetable}").get
    return None if first is None else max(0.0, first - now)


def take(db: Connection, demand: Demand, now: float) -> tuple[list[Claim], bool]:
    """The claims, and whether another worker would find more."""
    worker, origin, seconds = demand.lease
    db.execute("UPDATE workers SET place = NULL WHERE name = ? AND place IS NOT NULL", (worker,))
    # Each task has a line of its own, so a million jobs that may not run cost nothing to pass over.
    lines: list[Any] = [
        db.execute(
            "SELECT priority, serial, id, task, attempts + 1, policy, arguments FROM jobs INDEXED BY line"
            " WHERE state = 'queued' AND task = ? ORDER BY priority, serial",
            (task,),
        )
        for task in _open_tasks(db, demand)
    ]
    taken: list[Any] = []
    left_over = False
    for row in islice(heapq.merge(*lines), demand.most + 1):
        if taken and (
            len(taken) == demand.most or row[3] not in demand.quick or taken[0][3] not in demand.quick
        ):
            left_over = True
            break
        taken.append(row)
    for line in lines:
        line.close()
    if taken:
        db.executemany(
            "UPDATE jobs SET state = 'active', attempts = attempts + 1, token = ?, worker = ?,"
            " started_at = ?, progress = 0, message = NULL WHERE serial = ?",
            [(demand.token, worker, now, row[1]) for row in taken],
        )
        db.execute(RENEW, (worker, origin, now + seconds))
        if taken[0][3] in demand.limits:
            db.execute("UPDATE workers SET place = ? WHERE name = ?", (taken[0][3], worker))
    return [Claim(row[2], demand.token, *row[3:]) for row in taken], left_over


def _open_tasks(db: Connection, demand: Demand) -> list[str]:
    rows: Any = db.execute(
        "SELECT task FROM counts WHERE state = 'queued' AND jobs > 0"
        " AND NOT EXISTS (SELECT 1 FROM paused WHERE paused.task = counts.task OR paused.task = ?)",
        (EVERY_TASK,),
    ).fetchall()
    return [
        task
        for (task,) in rows
        if task not in demand.limits
        or db.execute("SELECT count(*) FROM workers WHERE place = ?", (task,)).get < demand.limits[task]
    ]
