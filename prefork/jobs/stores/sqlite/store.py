"""Jobs in a SQLite file.

What a user asked for (enqueue, cancel, retry, remove, pause) is on disk before the call returns.
Workers' own changes are not waited for: if power fails first, the job runs again. Triggers in
the .sql files keep the counts and events. Each query names its index, so that no plan can turn into a
scan as the table grows.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from apsw import Connection

from prefork.jobs.model import (
    APPLIES_TO,
    FINISHED,
    Action,
    Batch,
    Claim,
    Demand,
    Entry,
    Event,
    Filter,
    Lease,
    Limit,
    LogRun,
    Order,
    Outcome,
    Placement,
    Record,
    ScheduleRow,
    Seen,
    State,
    Throughput,
    WorkerInfo,
    new_records,
    new_secrets,
    serial_of,
)
from prefork.jobs.stores.base import CHUNK, CREW_KEPT, EVENTS_KEPT, HISTORY, LISTENING, POLL
from prefork.jobs.stores.sqlite import joins, limits, work
from prefork.jobs.stores.sqlite.bell import Bell
from prefork.jobs.stores.sqlite.file import Transactions

SCAN = 20_000
"""Jobs that one step of a search looks at."""

_RECORD = ", ".join(Record._fields).replace("unique", "unique_key")
_THE_JOB = "serial = ? AND id = ?"
_CHANGES = {
    "cancel": "UPDATE records SET state = 'cancelled', token = NULL, finished_at = :now WHERE",
    "remove": "DELETE FROM records WHERE",
    # OR IGNORE passes over a job whose unique key another has taken since.
    "retry": "UPDATE OR IGNORE records SET state = iif(awaits, 'delayed', 'queued'), attempts = 0, run_at = NULL,"
    " worker = NULL, started_at = NULL, finished_at = NULL, progress = 0, message = NULL, error = NULL,"
    " traceback = NULL, result = NULL, expires_at = NULL, retried_at = :now"
    " WHERE (state != 'delayed' OR run_at IS NOT NULL) AND",
}


class SqliteStore:
    """With no path, the jobs live in this process's memory."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._write = Transactions(path, "BEGIN IMMEDIATE")
        self._read = Transactions(path, "BEGIN") if path else self._write
        self._bells: dict[int, Bell] = {}
        self._own_bell = 0

    def add(self, order: Order, entries: Sequence[Entry]) -> list[Record]:
        with self._publishing() as db:
            return _add(db, order, entries)

    def exchange(self, outcomes: Sequence[Outcome], demand: Demand | None = None) -> Batch:
        batch = Batch([])
        with self._write as db:
            now = time.time()
            news = work.settle(db, outcomes, now) if outcomes else False
            if demand:
                news |= limits.vacate(db, demand.lease.worker, demand.running)
                turn = work.Turn(db, demand, now)
                batch = turn.take()
                news |= turn.news
                if len(batch.claims) < demand.most:
                    self._own_bell = _bell_of(db, demand.crew, now)
            bells = _bells(db) if news or not demand else []
        self._ring(bells)
        return batch

    def wait(self, timeout: float, interrupt: int) -> None:
        if self._path:
            self._bell(self._own_bell).wait(min(timeout, POLL), interrupt)

    def report(self, claim: Claim, progress: float, message: str | None) -> None:
        with self._write as db:
            db.execute(
                f"UPDATE records SET progress = ?, message = ? WHERE {work.THE_CLAIM}",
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
            db.execute(
                "INSERT INTO logs SELECT serial, ?, ?, attempts, started_at FROM records WHERE serial = ?",
                (lines, line, serial),
            )
            return lines + 1

    def renew(self, leases: Sequence[Lease]) -> None:
        with self._write as db:
            for lease in leases:
                work.renew(db, lease, time.time())

    def held(self, worker: str) -> list[Claim]:
        with self._read as db:
            return work.held(db, worker)

    def lost(self, claims: Sequence[Claim]) -> list[Claim]:
        with self._read as db:
            return [claim for claim in claims if not work.holds(db, claim)]

    def leave(self, worker: str) -> None:
        with self._write as db:
            if not work.held(db, worker):
                db.execute("DELETE FROM leases WHERE name = ?", (worker,))
                limits.vacate(db, worker, ())
            bells = _bells(db)
        self._ring(bells)

    def workers(self) -> list[WorkerInfo]:
        return [
            WorkerInfo(name, origin, expires < time.time(), None if tasks is None else tasks.splitlines())
            for name, origin, expires, tasks in self._rows("SELECT name, origin, expires, tasks FROM leases")
        ]

    def tidy(self, keep_for: float, keep_at_most: int) -> bool:
        with self._write as db:
            now = time.time()
            more = work.expire(db, now) | (work.promote(db, now) == CHUNK)
            for state in FINISHED:
                more |= _drop_finished(db, state, now - keep_for, keep_at_most)
            db.execute(
                """DELETE FROM counts WHERE jobs = 0;
                DELETE FROM throughput WHERE time < :now - :history;
                DELETE FROM listening WHERE until < :now;
                DELETE FROM bells WHERE until < :now;
                DELETE FROM rates WHERE next_start < :now - 1;
                DELETE FROM events WHERE number <= (SELECT max(number) FROM events) - :events""",
                {"now": now, "history": HISTORY, "events": EVENTS_KEPT},
            )
        return more

    def change(self, action: Action, jobs: Sequence[Seen]) -> int:
        statement = (
            f"{_CHANGES[action]} serial = :serial AND id = :id AND +state IN {APPLIES_TO[action]}"
            " AND (:state IS NULL OR +state = :state AND coalesce(finished_at, started_at, 0) = :moment)"
        )
        changed = []
        with self._publishing() as db:
            now = time.time()
            for job in jobs:
                db.execute(statement, {"serial": serial_of(job.id), "now": now, **job._asdict()})
                if db.changes():
                    changed.append(job.id)
            if action == "retry":
                joins.retried(db, changed, now)
                work.promote(db, now)
            else:
                joins.ended(db, dict.fromkeys(changed, "cancelled" if action == "cancel" else "removed"), now)
        return len(changed)

    def after(self, job_id: str) -> list[str]:
        with self._read as db:
            return joins.after(db, serial_of(job_id))

    def unmet(self, job_id: str, most: int) -> tuple[int, list[str]]:
        with self._read as db:
            return joins.unmet(db, serial_of(job_id), most)

    def held_back(self, task: str, key: str, limit: Limit) -> float:
        with self._read as db:
            return limits.wait(db, limit, task, key, time.time())

    def describe(self, tasks: Mapping[str, str]) -> None:
        with self._write as db:
            db.executemany("REPLACE INTO descriptions VALUES (?, ?)", list(tasks.items()))

    def description(self, task: str) -> str | None:
        rows = self._rows("SELECT text FROM descriptions WHERE task = ?", task)
        return rows[0][0] if rows else None

    def timers(self) -> tuple[float, list[ScheduleRow]]:
        rows = self._rows("SELECT task, plan, last_job FROM timers")
        return time.time(), [ScheduleRow(*row) for row in rows]

    def set_timer(
        self, task: str, old: str | None, new: str | None, job: tuple[Order, Entry] | None = None
    ) -> bool:
        with self._publishing() as db:
            if db.execute("SELECT plan FROM timers WHERE task = ?", (task,)).get != old:
                return False
            if new is None:
                db.execute("DELETE FROM timers WHERE task = ?", (task,))
            else:
                db.execute(
                    "INSERT INTO timers VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
                    " SET plan = excluded.plan, last_job = coalesce(excluded.last_job, last_job)",
                    (task, new, _add(db, job[0], [job[1]])[0].id if job else None),
                )
            return True

    def set_paused(self, task: str, paused: bool) -> None:
        with self._publishing() as db:
            db.execute(
                "REPLACE INTO paused VALUES (?)" if paused else "DELETE FROM paused WHERE task = ?", (task,)
            )

    def paused(self) -> list[str]:
        return [task for (task,) in self._rows("SELECT task FROM paused")]

    def get(self, ids: Sequence[str]) -> list[Record]:
        with self._read as db:
            keys = [(serial_of(job_id), job_id) for job_id in ids]
            return [
                Record(*row)
                for row in db.executemany(f"SELECT {_RECORD} FROM records WHERE {_THE_JOB}", keys)
            ]

    def scan(self, where: Filter, before: str | None, most: int) -> tuple[list[Record], str | None]:
        source = "records INDEXED BY by_state WHERE state = :state AND" if where.state else "records WHERE"
        source += " serial < :before"
        text = where.text and where.text.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")
        values = {
            "state": where.state,
            "task": where.task,
            "text": text and f"%{text}%",
            "before": serial_of(before) if before else 1 << 62,
            "most": most,
            "id_start": where.id_start and where.id_start + "%",
        }
        with self._read as db:
            last = None
            if where.task or where.text:
                last = db.execute(
                    f"SELECT id FROM {source} ORDER BY serial DESC LIMIT 1 OFFSET {SCAN}", values
                ).get
            found = " OR ".join(
                f"{c} LIKE :text ESCAPE '\\'"
                for c in ("task", "unique_key", "error", "message", "result", "arguments")
            )
            rows = db.execute(
                f"SELECT {_RECORD} FROM {source} AND serial >= :last AND (:task IS NULL OR task = :task)"
                f" AND (:text IS NULL OR id LIKE :id_start OR {found}) ORDER BY serial DESC LIMIT :most",
                {**values, "last": serial_of(last) if last else 0},
            )
            records = [Record(*row) for row in rows]
        return records, records[-1].id if len(records) == most else last

    def log(self, job_id: str, offset: int, most: int) -> list[str]:
        rows = self._rows(
            f"SELECT line FROM logs JOIN records USING (serial) WHERE {_THE_JOB} AND number >= ?"
            " ORDER BY number LIMIT ?",
            serial_of(job_id),
            job_id,
            offset,
            most,
        )
        return [line for (line,) in rows]

    def log_runs(self, job_id: str) -> list[LogRun]:
        rows = self._rows(
            "SELECT min(number), run_attempt, run_started_at FROM logs"
            " WHERE serial = ? AND run_attempt IS NOT NULL GROUP BY run_started_at ORDER BY 1",
            serial_of(job_id),
        )
        return [LogRun(*row) for row in rows]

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

    @contextmanager
    def _publishing(self) -> Iterator[Connection]:
        """A user's change. Afterwards tell the workers, and meanwhile wait for the disk."""
        with self._write as db:
            yield db
            bells = _bells(db)
        self._ring(bells)
        self._write.sync()

    def _ring(self, numbers: Sequence[int]) -> None:
        for number in numbers if self._path else ():
            self._bell(number).ring()

    def _bell(self, number: int) -> Bell:
        return self._bells.get(number) or self._bells.setdefault(number, Bell(str(self._path), number))


def _bells(db: Connection) -> list[Any]:
    return [number for (number,) in db.execute("SELECT number FROM bells")] or [0]


def _bell_of(db: Connection, crew: str, now: float) -> int:
    """Numbers are used again, so that deploys leave no trail of pipes."""
    row = db.execute("SELECT number, until FROM bells WHERE crew = ?", (crew,)).get
    if row is None:
        used = {number for (number,) in db.execute("SELECT number FROM bells")}
        row = min(set(range(len(used) + 1)) - used), 0
    if row[1] < now + CREW_KEPT / 2:
        db.execute("REPLACE INTO bells VALUES (?, ?, ?)", (row[0], crew, now + CREW_KEPT))
    return int(row[0])


def _add(db: Connection, order: Order, entries: Sequence[Entry]) -> list[Record]:
    now = time.time()
    due = now + order.delay if order.delay else order.run_at
    placement = Placement(
        "delayed" if order.after or (due and due > now) else "queued",
        None if order.after else due,
        now + order.expires_in if order.expires_in else order.expires_at,
        max(int(now * 1e6), db.execute("SELECT max(serial) FROM records").get or 0),
    )
    records = new_records(order, entries, placement, new_secrets(len(entries)))
    rows = []
    holders: dict[str, Record] = {}
    for place, record in enumerate(records):
        if unique := record.unique:
            holder = holders.get(unique) or _holder(db, order, (unique, *entries[place].aliases))
            records[place] = holders[unique] = holder or record
        if records[place] is record:
            rows.append((placement.serial + 1 + place, *record[:11]))
    db.executemany(
        "INSERT INTO records (serial, id, task, state, priority, policy, arguments, unique_key, run_at, key,"
        " expires_at, awaits) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        rows,
    )
    if not order.after:
        return records
    for row in rows:
        joins.begin(db, row[1], order.after, due, now)
    work.promote(db, now)
    query = f"SELECT {_RECORD} FROM records WHERE serial = ?"
    return [Record(*db.execute(query, (serial_of(record.id),)).get) for record in records]


def _holder(db: Connection, order: Order, keys: Sequence[str]) -> Record | None:
    """The unfinished job that has one of the unique keys. One that enqueues its successor gives its key up."""
    for key in keys:
        row = db.execute(
            f"SELECT {_RECORD} FROM records INDEXED BY by_key"
            " WHERE task = ? AND unique_key = ? AND finished_at IS NULL",
            (order.task, key),
        ).get
        if row and row[0] != order.enqueuer:
            return Record(*row)
        if row:
            db.execute("UPDATE records SET unique_key = NULL WHERE serial = ?", (serial_of(row[0]),))
    return None


def _drop_finished(db: Connection, state: State, cutoff: float, keep_at_most: int) -> bool:
    """Returns whether there may be more to drop."""
    count = db.execute("SELECT sum(jobs) FROM counts WHERE state = ?", (state,)).get or 0
    if count > keep_at_most and state == "complete":
        count -= db.execute("SELECT count(DISTINCT earlier) FROM waits WHERE met").get
    excess = min(CHUNK, max(0, count - keep_at_most))
    dropped = 0
    for before, most in ((float("inf"), excess), (cutoff, CHUNK - excess)):
        db.execute(
            "DELETE FROM records WHERE serial IN (SELECT serial FROM records INDEXED BY by_age"
            " WHERE state = ? AND finished_at < ? AND NOT EXISTS (SELECT 1 FROM waits WHERE earlier = serial)"
            " ORDER BY finished_at LIMIT ?)",
            (state, before, most),
        )
        dropped += db.changes()
    return dropped == CHUNK
