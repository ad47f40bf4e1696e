"""Claiming and settling: the steps of a worker's transaction."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from typing import Any

import msgspec
from apsw import Connection

from prefork.jobs.model import EVERY_TASK, Batch, Claim, Demand, Lease, Limit, Outcome, State, serial_of
from prefork.jobs.stores.base import BUCKET, CHUNK, EXPIRED, POLL
from prefork.jobs.stores.sqlite import joins, limits

THE_CLAIM = "serial = ? AND token = ?"

# Rows of a line sort by their first two columns, and the rest is a Claim. ?1 is the token, and ?2 the time.
_ROW = """SELECT priority, serial, id, ?1, task, attempts + 1, policy, arguments, key,
    ?2 - max(serial / 1e6, coalesce(run_at, 0), coalesce(started_at, 0), coalesce(retried_at, 0)),
    error FROM records"""
_LINE = (
    f"{_ROW} INDEXED BY line WHERE key IS NULL AND state = 'queued' AND task = ?3 ORDER BY priority, serial"
)
_FIRST_HEAD = f"""{_ROW} WHERE serial = (SELECT serial FROM heads INDEXED BY open_heads
    WHERE shut_until IS NULL AND task = ?3 ORDER BY priority, serial LIMIT 1)"""
_TIMETABLE = "FROM records INDEXED BY timetable WHERE state = 'delayed'"
_EXPIRING = "FROM records INDEXED BY expiry WHERE expires_at <= ? AND finished_at IS NULL AND token IS NULL"


def held(db: Connection, worker: str) -> list[Claim]:
    rows: Any = db.execute(
        "SELECT id, token, task, attempts, policy FROM records INDEXED BY by_state"
        " WHERE state = 'active' AND worker = ?",
        (worker,),
    )
    return [Claim(*row) for row in rows]


def holds(db: Connection, claim: Claim) -> bool:
    return bool(
        db.execute(f"SELECT 1 FROM records WHERE {THE_CLAIM}", (serial_of(claim.id), claim.token)).get
    )


def renew(db: Connection, lease: Lease, now: float) -> None:
    db.execute(
        "INSERT INTO leases VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE"
        " SET expires = excluded.expires, tasks = iif(excluded.tasks = '', tasks, excluded.tasks)",
        (lease.worker, lease.origin, now + lease.seconds, "\n".join(lease.tasks)),
    )


def settle(db: Connection, outcomes: Sequence[Outcome], now: float) -> bool:
    """Returns whether that made work for other workers."""
    unfinished: list[str] = []
    endings: dict[str, str] = {}
    results: dict[str, dict[int, str | None]] = defaultdict(dict)  # by token and serial
    for job_id, token, state, result, error, traceback, delay, refund, key in outcomes:
        serial = serial_of(job_id)
        if state == "complete":
            results[token].setdefault(serial, result)
            continue
        run_at = now + delay if delay else None
        if refund:
            db.execute(
                "UPDATE records SET state = ?, token = NULL, attempts = attempts - 1,"
                f" run_at = coalesce(?, run_at), key = coalesce(?, key) WHERE {THE_CLAIM}",
                (state, run_at, key, serial, token),
            )
            if error is not None and db.changes():
                db.execute(
                    "UPDATE records SET error = ?, traceback = NULL WHERE serial = ?", (error or None, serial)
                )
        else:
            db.execute(
                "UPDATE records SET state = ?, token = NULL, finished_at = ?, run_at = coalesce(?, run_at),"
                f" error = ?, traceback = ? WHERE {THE_CLAIM}",
                (state, now if state == "failed" else None, run_at, error, traceback, serial, token),
            )
        if state != "failed":
            unfinished.append(job_id)
        elif db.changes():
            endings[job_id] = state
    for token, by_serial in results.items():
        moved: list[Any] = db.execute(
            "UPDATE records SET state = 'complete', token = NULL, finished_at = ?, progress = 100, error = NULL,"
            " traceback = NULL, result = given.value FROM json_each(?) AS given"
            " WHERE serial = CAST(given.key AS INTEGER) AND token = ? RETURNING id, task",
            (now, _as_json(by_serial), token),
        ).fetchall()
        _record_moves(db, moved, "active", "complete")
        endings |= {job_id: "complete" for job_id, _ in moved}
    released = _conclude(db, endings, now)
    if unfinished:
        joins.handed_back(db, unfinished, now)
    return released or bool(unfinished)


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _record_moves(db: Connection, jobs: Sequence[tuple[str, str]], old: State, new: State) -> None:
    """What the trigger `moved` does for other states, for a batch of ids and tasks."""
    for task, count in Counter([task for _, task in jobs]).items():
        db.execute(
            "INSERT INTO counts VALUES (?1, ?3, -?4), (?2, ?3, ?4)"
            " ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs",
            (old, new, task, count),
        )
    if db.execute("SELECT 1 FROM listening").get:
        db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?)", [(new, *job) for job in jobs])


def expire(db: Connection, now: float) -> bool:
    """Fail the waiting jobs whose time is up, and say whether there may be more."""
    rows: list[Any] = db.execute(f"SELECT serial, id {_EXPIRING} LIMIT ?", (now, CHUNK)).fetchall()
    if rows:
        db.executemany(
            "UPDATE records SET state = 'failed', finished_at = ?, error = ? WHERE serial = ?",
            [(now, EXPIRED, serial) for serial, _ in rows],
        )
        _conclude(db, {job_id: "failed" for _, job_id in rows}, now)
    return len(rows) == CHUNK


def promote(db: Connection, now: float) -> int:
    """Queue the delayed jobs that are due, and return how many."""
    db.execute(
        "UPDATE records SET state = 'queued' WHERE serial IN"
        f" (SELECT serial {_TIMETABLE} AND run_at <= ? ORDER BY run_at LIMIT ?)",
        (now, CHUNK),
    )
    return db.changes()


def _conclude(db: Connection, endings: dict[str, str], now: float) -> bool:
    if not endings:
        return False
    complete = list(endings.values()).count("complete")
    db.execute(
        "INSERT INTO throughput VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
        " SET complete = complete + excluded.complete, failed = failed + excluded.failed",
        (int(now) // BUCKET * BUCKET, complete, len(endings) - complete),
    )
    return joins.ended(db, endings, now)


class Turn:
    """One demand being met. Afterwards `news` says whether other workers should take a look."""

    def __init__(self, db: Connection, demand: Demand, now: float) -> None:
        self.news = False
        self._db = db
        self._demand = demand
        self._now = now
        self._next_start = math.inf  # seconds until a task's rate lets another job by

    def take(self) -> Batch:
        db, demand, now = self._db, self._demand, self._now
        if expire(db, now):
            return Batch([], 0.0)
        if self._next_due() <= 0:
            self.news = bool(promote(db, now))
            db.execute(
                "UPDATE heads SET shut_until = NULL WHERE (task, key) IN"
                " (SELECT task, key FROM heads INDEXED BY shut_heads WHERE shut_until <= ? LIMIT ?)",
                (now, CHUNK),
            )
        taken = self._first_in_line()
        next_due = max(0.0, min(self._next_due(), self._next_start))
        if taken:
            self._activate(taken)
            _record_moves(db, [(row[2], row[4]) for row in taken], "queued", "active")
            renew(db, demand.lease, now)
            self.news |= next_due < POLL  # This worker may be too busy to watch the time.
        return Batch([Claim._make(row[2:]) for row in taken], None if next_due == math.inf else next_due)

    def _next_due(self) -> float:
        times = self._db.execute(
            f"SELECT (SELECT min(run_at) {_TIMETABLE} AND run_at > 0),"
            " (SELECT min(shut_until) FROM heads INDEXED BY shut_heads WHERE shut_until IS NOT NULL)"
        ).get
        return float(min(time or math.inf for time in times)) - self._now

    def _first_in_line(self) -> list[Any]:
        # Each task has a line of its own, so a million jobs that may not run cost nothing to pass over.
        demand = self._demand
        open_tasks: Any = self._db.execute(
            "SELECT task, EXISTS (SELECT 1 FROM heads WHERE heads.task = counts.task) FROM counts"
            " WHERE state = 'queued' AND jobs > 0"
            " AND NOT EXISTS (SELECT 1 FROM paused WHERE paused.task = counts.task OR paused.task = ?)",
            (EVERY_TASK,),
        ).fetchall()
        lines: list[Any] = [
            self._limited_line(task)
            if has_keys or task in demand.limits
            else self._db.execute(_LINE, (demand.token, self._now, task))
            for task, has_keys in open_tasks
            if task in demand.tasks
        ]
        together = set(demand.together)
        taken: list[Any] = []
        for row in heapq.merge(*lines):
            if len(taken) == demand.most or (taken and not (row[4] in together and taken[0][4] in together)):
                self.news = True
                break
            taken.append(row)
        for line in lines:
            line.close()
        return taken

    def _limited_line(self, task: str) -> Generator[Any, None, None]:
        """The task's jobs for as long as its limit lets them by. To ask for the next is to take the last."""
        db, demand, now = self._db, self._demand, self._now
        limit = demand.limits.get(task, Limit())
        values = (demand.token, now, task)
        while limit.keyed or not (seconds := limits.wait(db, limit, task, "", now)):
            firsts = [db.execute(query, values).get for query in (f"{_LINE} LIMIT 1", _FIRST_HEAD)]
            row = min(filter(None, firsts), default=None)
            if row is None:
                return
            claim = Claim._make(row[2:])
            key = claim.key if limit.keyed else ""  # A job with none will come back with one: see Outcome.
            if key and limits.shut_if_full(db, limit, task, key, now):
                continue
            yield row
            self._activate([row])
            if key is not None:
                limits.occupy(db, limit, task, key, demand.lease.worker, claim.run, now)
            if key:
                limits.shut_if_full(db, limit, task, key, now)
        self._next_start = min(self._next_start, seconds)

    def _activate(self, rows: Sequence[Any]) -> None:
        self._db.execute(
            "UPDATE records SET state = 'active', attempts = attempts + 1, token = ?, worker = ?, started_at = ?,"
            " progress = 0, message = NULL WHERE serial IN (SELECT value FROM json_each(?)) AND token IS NULL",
            (self._demand.token, self._demand.lease.worker, self._now, _as_json([row[1] for row in rows])),
        )
