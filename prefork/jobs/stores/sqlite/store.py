"""Jobs in a SQLite file.

What a user asked for (enqueue, cancel, retry, remove, pause) is on disk before the call returns.
Workers' own changes are not waited for: if power fails first, the job runs again. Triggers in
schema.sql keep the counts and events. Each query names its index, so that no plan can turn into a
scan as the table grows.
"""

import json
import time
from collections.abc import Sequence
from typing import Any

from apsw import Connection

from prefork.jobs.model import (
    FINISHED,
    Batch,
    Claim,
    Demand,
    Entry,
    Event,
    Filter,
    Lease,
    Order,
    Outcome,
    Record,
    State,
    Throughput,
    WorkerInfo,
    new_records,
    new_secrets,
    serial_of,
)
from prefork.jobs.stores.base import CHUNK, EVENTS_KEPT, HISTORY, LISTENING, POLL
from prefork.jobs.stores.sqlite import work
from prefork.jobs.stores.sqlite.file import Bell, Gate

SCAN = 20_000
"""Jobs that one step of a search looks at."""

_RECORD = ", ".join(Record._fields).replace("unique", "unique_key")
_THE_JOB = "serial = ? AND id = ?"
_IN_STATES = "state IN (SELECT value FROM json_each(?))"


class SqliteStore:
    """With no path, the jobs live in this process's memory."""

    def __init__(self, path: str | None) -> None:
        self._write = Gate(path, "BEGIN IMMEDIATE")
        self._read = Gate(path, "BEGIN") if path else self._write
        self._bell = Bell(path) if path else None

    def add(self, order: Order, entries: Sequence[Entry]) -> list[Record]:
        rows = []
        keyed: dict[str, Record] = {}
        with self._write as db:
            now = time.time()
            run_at = now + order.delay if order.delay else order.run_at
            state: State = "delayed" if run_at and run_at > now else "queued"
            serial = max(int(now * 1e6), db.execute("SELECT max(serial) FROM jobs").get or 0)
            records = new_records(order, entries, state, run_at, serial, new_secrets(len(entries)))
            for place, record in enumerate(records):
                if key := record.unique:
                    records[place] = keyed[key] = keyed.get(key) or _with_key(db, order.task, key) or record
                if records[place] is record:
                    rows.append((serial + 1 + place, *record[:8]))
            db.executemany(
                "INSERT INTO jobs (serial, id, task, state, priority, policy, arguments, unique_key, run_at)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                rows,
            )
        self._publish()
        return records

    def exchange(self, outcomes: Sequence[Outcome], demand: Demand | None = None) -> Batch:
        batch, left_over = Batch([]), True
        with self._write as db:
            now = time.time()
            if outcomes:
                work.settle(db, outcomes, now)
            if demand:
                next_due = work.promote(db, now)
                claims, left_over = work.take(db, demand, now)
                batch = Batch(claims, next_due)
                # This worker will be too busy to watch the timetable.
                left_over |= bool(claims) and next_due is not None and next_due < POLL
        if left_over:
            self._ring()
        return batch

    def wait(self, timeout: float, interrupt: int) -> None:
        if self._bell:
            self._bell.wait(min(timeout, POLL), interrupt)

    def report(self, claim: Claim, progress: float, message: str | None) -> None:
        with self._write as db:
            db.execute(
                f"UPDATE jobs SET progress = ?, message = ? WHERE {work.THE_CLAIM}",
                (progress, message, serial_of(claim.id), claim.token),
            )
            if db.changes():
                db.execute(
                    "INSERT INTO events SELECT NULL, 'progress', ?, ? FROM listening", (claim.id, claim.task)
                )

    def append_log(self, claim: Claim, line: str, most: int) -> int:
        serial = serial_of(claim.id)
        with self._write as db:
            lines: int = db.execute("SELECT max(number) + 1 FROM logs WHERE serial = ?", (serial,)).get or 0
            if lines >= most or not work.holds(db, claim):
                return most
            db.execute("INSERT INTO logs VALUES (?, ?, ?)", (serial, lines, line))
            return lines + 1

    def renew(self, leases: Sequence[Lease]) -> None:
        with self._write as db:
            now = time.time()
            db.executemany(
                work.RENEW, [(worker, origin, now + seconds) for worker, origin, seconds in leases]
            )

    def held(self, worker: str) -> list[Claim]:
        with self._read as db:
            return work.held(db, worker)

    def holds(self, claim: Claim) -> bool:
        with self._read as db:
            return work.holds(db, claim)

    def leave(self, worker: str) -> None:
        with self._write as db:
            if not work.held(db, worker):
                db.execute("DELETE FROM workers WHERE name = ?", (worker,))
        self._ring()

    def workers(self) -> list[WorkerInfo]:
        rows = self._rows("SELECT name, origin, expires FROM workers")
        return [WorkerInfo(name, origin, expires < time.time()) for name, origin, expires in rows]

    def tidy(self, keep_for: float, keep_at_most: int) -> bool:
        with self._write as db:
            now = time.time()
            more = work.promote(db, now) == 0
            for state in FINISHED:
                count = db.execute("SELECT sum(jobs) FROM counts WHERE state = ?", (state,)).get or 0
                excess = min(CHUNK, max(0, count - keep_at_most))
                for cutoff, most in ((float("inf"), excess), (now - keep_for, CHUNK - excess)):
                    db.execute(
                        "DELETE FROM jobs WHERE serial IN (SELECT serial FROM jobs INDEXED BY by_age"
                        " WHERE state = ? AND finished_at < ? ORDER BY finished_at LIMIT ?)",
                        (state, cutoff, most),
                    )
                more |= db.changes() + excess == CHUNK
            db.execute(
                """DELETE FROM counts WHERE jobs = 0;
                DELETE FROM throughput WHERE time < ?;
                DELETE FROM listening WHERE until < ?;
                DELETE FROM events WHERE number <= (SELECT max(number) FROM events) - ?""",
                (now - HISTORY, now, EVENTS_KEPT),
            )
        return more

    def cancel(self, ids: Sequence[str]) -> int:
        return self._change(
            "UPDATE jobs SET state = 'cancelled', token = NULL, finished_at = ?"
            f" WHERE finished_at IS NULL AND {_THE_JOB}",
            time.time(),
            ids,
        )

    def retry(self, ids: Sequence[str], states: Sequence[State]) -> int:
        # OR IGNORE passes over a job whose unique key another has taken since.
        return self._change(
            "UPDATE OR IGNORE jobs SET state = 'queued', attempts = 0, run_at = NULL, worker = NULL,"
            " started_at = NULL, finished_at = NULL, progress = 0, message = NULL, error = NULL,"
            f" traceback = NULL, result = NULL WHERE +{_IN_STATES} AND {_THE_JOB}",
            json.dumps(states),
            ids,
        )

    def remove(self, ids: Sequence[str], states: Sequence[State]) -> int:
        return self._change(f"DELETE FROM jobs WHERE +{_IN_STATES} AND {_THE_JOB}", json.dumps(states), ids)

    def set_paused(self, task: str, paused: bool) -> None:
        with self._write as db:
            db.execute(
                "REPLACE INTO paused VALUES (?)" if paused else "DELETE FROM paused WHERE task = ?", (task,)
            )
        self._publish()

    def paused(self) -> list[str]:
        return [task for (task,) in self._rows("SELECT task FROM paused")]

    def get(self, ids: Sequence[str]) -> list[Record]:
        with self._read as db:
            keys = [(serial_of(job_id), job_id) for job_id in ids]
            return [
                Record(*row) for row in db.executemany(f"SELECT {_RECORD} FROM jobs WHERE {_THE_JOB}", keys)
            ]

    def scan(self, where: Filter, before: str | None, most: int) -> tuple[list[Record], str | None]:
        source = "jobs INDEXED BY by_state WHERE state = :state AND" if where.state else "jobs WHERE"
        source += " serial < :before"
        text = where.text and where.text.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")
        values = {
            "state": where.state,
            "task": where.task,
            "text": text and f"%{text}%",
            "before": serial_of(before) if before else 1 << 62,
            "most": most,
        }
        with self._read as db:
            last = None
            if where.task or where.text:
                last = db.execute(
                    f"SELECT id FROM {source} ORDER BY serial DESC LIMIT 1 OFFSET {SCAN}", values
                ).get
            found = " OR ".join(
                f"{c} LIKE :text ESCAPE '\\'" for c in ("task", "unique_key", "error", "arguments")
            )
            rows = db.execute(
                f"SELECT {_RECORD} FROM {source} AND serial >= :last AND (:task IS NULL OR task = :task)"
                f" AND (:text IS NULL OR {found}) ORDER BY serial DESC LIMIT :most",
                {**values, "last": serial_of(last) if last else 0},
            )
            records = [Record(*row) for row in rows]
        return records, records[-1].id if len(records) == most else last

    def log(self, job_id: str, offset: int, most: int) -> list[str]:
        rows = self._rows(
            f"SELECT line FROM logs JOIN jobs USING (serial) WHERE {_THE_JOB} AND number >= ?"
            " ORDER BY number LIMIT ?",
            serial_of(job_id),
            job_id,
            offset,
            most,
        )
        return [line for (line,) in rows]

    def counts(self) -> list[tuple[str, State, int]]:
        return self._rows("SELECT task, state, jobs FROM counts WHERE jobs > 0")

    def throughput(self, seconds: int) -> tuple[float, list[Throughput]]:
        now = time.time()
        rows = self._rows("SELECT * FROM throughput WHERE time >= ?", now - seconds)
        return now, [Throughput(*row) for row in rows]

    def listen(self) -> str:
        with self._write as db:
            db.execute("REPLACE INTO listening VALUES (1, ?)", (time.time() + LISTENING,))
            return str(db.execute("SELECT max(number) FROM events").get or 0)

    def events(self, cursor: str) -> tuple[list[Event], str]:
        rows = self._rows("SELECT * FROM events WHERE number > ? ORDER BY number LIMIT ?", int(cursor), CHUNK)
        return [Event(*row[1:]) for row in rows], str(rows[-1][0]) if rows else cursor

    def close(self) -> None:
        self._read.close()
        self._write.close()

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._read as db:
            return db.execute(query, values).fetchall()

    def _change(self, statement: str, value: str | float, ids: Sequence[str]) -> int:
        changed = 0
        with self._write as db:
            for job_id in ids:
                db.execute(statement, (value, serial_of(job_id), job_id))
                changed += db.changes()
        self._publish()
        return changed

    def _publish(self) -> None:
        """After a user's change: tell the workers, and meanwhile wait for the disk."""
        self._ring()
        self._write.sync()

    def _ring(self) -> None:
        if self._bell:
            self._bell.ring()


def _with_key(db: Connection, task: str, key: str) -> Record | None:
    row = db.execute(
        f"SELECT {_RECORD} FROM jobs INDEXED BY by_key"
        " WHERE task = ? AND unique_key = ? AND finished_at IS NULL",
        (task, key),
    ).get
    return Record(*row) if row else None
