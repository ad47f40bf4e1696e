"""Jobs that come after others.

An unfinished one has a row in `waits` for each earlier job, which also keeps that job from retention.
It is delayed with no time. When the last row is met it gets a time, and the timetable does the rest.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from apsw import Connection

from prefork.jobs.model import serial_of
from prefork.jobs.stores.base import ENDINGS, LET_DOWN


def begin(db: Connection, job_id: str, earlier: Sequence[str], not_before: float | None, now: float) -> None:
    db.execute("INSERT INTO joins VALUES (?, ?, ?)", (serial_of(job_id), not_before, "\n".join(earlier)))
    _link(db, job_id, earlier, now, patient=False)


def after(db: Connection, serial: int) -> list[str]:
    return str(db.execute("SELECT earlier FROM joins WHERE serial = ?", (serial,)).get or "").split()


def unmet(db: Connection, serial: int, most: int) -> tuple[int, list[str]]:
    waits = "FROM waits INDEXED BY by_later WHERE later = ? AND met = 0"
    rows: Any = db.execute(
        f"SELECT id FROM records WHERE serial IN (SELECT earlier {waits} LIMIT ?)", (serial, most)
    )
    return db.execute(f"SELECT count(*) {waits}", (serial,)).get, [job_id for (job_id,) in rows]


def retried(db: Connection, ids: Sequence[str], now: float) -> None:
    """A job that is run again has to complete again, and waits for failed jobs to be retried too."""
    for serial in map(serial_of, ids):
        db.execute("UPDATE joins SET not_before = NULL WHERE serial = ?", (serial,))
        rows: Any = db.execute("UPDATE waits SET met = 0 WHERE earlier = ? RETURNING later", (serial,))
        for (later,) in rows.fetchall():
            _hold(db, later)
    for job_id in ids:
        serial = serial_of(job_id)
        if db.execute("SELECT awaits AND state = 'delayed' FROM records WHERE serial = ?", (serial,)).get:
            _link(db, job_id, after(db, serial), now, patient=True)


def handed_back(db: Connection, ids: Sequence[str], now: float) -> None:
    """These are to have another attempt. While they ran, jobs before them may have been retried or removed."""
    for job_id in ids if in_use(db) else ():
        serial = serial_of(job_id)
        if _has_unmet(db, serial) and _hold(db, serial):
            _link(db, job_id, after(db, serial), now, patient=False)


def in_use(db: Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM waits LIMIT 1").get)


def ended(db: Connection, endings: Mapping[str, str], now: float) -> bool:
    """Tell later jobs how these ended, by id. Returns whether any of them is free to run now."""
    news = False
    pending = list(endings.items()) if in_use(db) else []
    for job_id, ending in pending:  # It grows as failures spread.
        serial = serial_of(job_id)
        db.execute("DELETE FROM waits WHERE later = ?", (serial,))
        rows: list[Any] = db.execute(
            "UPDATE waits SET met = ? WHERE earlier = ? RETURNING later", (ending == "complete", serial)
        ).fetchall()
        for (later,) in rows:
            if ending == "complete":
                news |= _release(db, later, now)
            elif failed := _fail(db, later, job_id, ending, now):
                pending.append((failed, "failed"))
    return news


def _link(db: Connection, job_id: str, earlier: Sequence[str], now: float, *, patient: bool) -> None:
    serial = serial_of(job_id)
    found: Any = db.execute(
        "SELECT id, state FROM records WHERE serial IN (SELECT value FROM json_each(?))",
        (json.dumps([serial_of(each) for each in earlier]),),
    )
    states = dict(found)
    for each in earlier:
        ending = states.get(each, "removed")
        if ending == "removed" or (ending in ENDINGS and not patient):
            _fail(db, serial, each, ending, now)
            ended(db, {job_id: "failed"}, now)
            return
    rows = [(serial_of(each), serial, states[each] == "complete") for each in earlier]
    db.executemany("REPLACE INTO waits VALUES (?, ?, ?)", rows)
    _release(db, serial, now)


def _has_unmet(db: Connection, serial: int) -> bool:
    query = "SELECT 1 FROM waits INDEXED BY by_later WHERE later = ? AND met = 0 LIMIT 1"
    return bool(db.execute(query, (serial,)).get)


def _hold(db: Connection, serial: int) -> bool:
    """Undo `_release`, unless the job is running or has ended."""
    run_at = db.execute(
        "SELECT run_at FROM records WHERE serial = ? AND +state IN ('queued', 'delayed')", (serial,)
    ).get
    if run_at:
        db.execute("UPDATE joins SET not_before = ? WHERE serial = ?", (run_at, serial))
        db.execute("UPDATE records SET state = 'delayed', run_at = NULL WHERE serial = ?", (serial,))
    return bool(run_at)


def _release(db: Connection, serial: int, now: float) -> bool:
    if _has_unmet(db, serial):
        return False
    db.execute(
        "UPDATE records SET run_at = (SELECT max(coalesce(not_before, 0), ?1) FROM joins WHERE serial = ?2)"
        " WHERE serial = ?2 AND run_at IS NULL",
        (now, serial),
    )
    return True


def _fail(db: Connection, serial: int, earlier: str, ending: str, now: float) -> str | None:
    """Returns its id, unless it has begun or ended already."""
    failed: str | None = db.execute(
        "UPDATE records SET state = 'failed', finished_at = ?, error = ?"
        " WHERE serial = ? AND +state IN ('queued', 'delayed') RETURNING id",
        (now, LET_DOWN % (earlier, ENDINGS[ending]), serial),
    ).get
    return failed
