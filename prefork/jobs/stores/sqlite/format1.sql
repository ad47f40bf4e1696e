-- Format 1. `serial` is the first part of the id. Long columns come last, so that reading the
-- others never follows overflow pages.
CREATE TABLE jobs (
    serial      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL,
    task        TEXT NOT NULL,
    state       TEXT NOT NULL,
    priority    INTEGER NOT NULL,
    policy      TEXT NOT NULL,
    unique_key  TEXT,
    run_at      REAL,
    attempts    INTEGER NOT NULL DEFAULT 0,
    token       TEXT,
    worker      TEXT,
    started_at  REAL,
    finished_at REAL,
    progress    REAL NOT NULL DEFAULT 0,
    message     TEXT,
    error       TEXT,
    arguments   TEXT NOT NULL,
    traceback   TEXT,
    result      TEXT
) STRICT;

-- Every index ends in `serial`, which gives the order of arrival for nothing.
CREATE INDEX by_state ON jobs (state);
CREATE INDEX line ON jobs (task, priority) WHERE state = 'queued';
CREATE INDEX timetable ON jobs (run_at) WHERE state = 'delayed';
CREATE INDEX by_age ON jobs (state, finished_at) WHERE finished_at IS NOT NULL;
CREATE UNIQUE INDEX by_key ON jobs (task, unique_key) WHERE unique_key IS NOT NULL AND finished_at IS NULL;

CREATE TABLE logs (
    serial INTEGER, number INTEGER, line TEXT NOT NULL, PRIMARY KEY (serial, number)
) STRICT, WITHOUT ROWID;

-- `place` is the task under whose concurrency limit the worker counts.
CREATE TABLE workers (
    name TEXT PRIMARY KEY, origin TEXT NOT NULL, expires REAL NOT NULL, place TEXT
) STRICT, WITHOUT ROWID;

CREATE TABLE paused (task TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE TABLE counts (
    state TEXT, task TEXT, jobs INTEGER NOT NULL, PRIMARY KEY (state, task)
) STRICT, WITHOUT ROWID;

CREATE TABLE throughput (time INTEGER PRIMARY KEY, complete INTEGER NOT NULL, failed INTEGER NOT NULL) STRICT;

-- Has a row while someone wants events.
CREATE TABLE listening (only INTEGER PRIMARY KEY, until REAL NOT NULL) STRICT;
CREATE TABLE events (number INTEGER PRIMARY KEY, name TEXT NOT NULL, id TEXT NOT NULL, task TEXT NOT NULL) STRICT;

CREATE TRIGGER added AFTER INSERT ON jobs BEGIN
    INSERT INTO counts VALUES (new.state, new.task, 1) ON CONFLICT DO UPDATE SET jobs = jobs + 1;
    INSERT INTO events SELECT NULL, new.state, new.id, new.task FROM listening;
END;

CREATE TRIGGER moved AFTER UPDATE OF state ON jobs BEGIN
    UPDATE counts SET jobs = jobs - 1 WHERE state = old.state AND task = old.task;
    INSERT INTO counts VALUES (new.state, new.task, 1) ON CONFLICT DO UPDATE SET jobs = jobs + 1;
    INSERT INTO events
    SELECT NULL,
           iif(old.state = 'active' AND new.finished_at IS NULL AND new.attempts = old.attempts,
               'retrying', new.state),
           new.id, new.task
    FROM listening;
END;

CREATE TRIGGER removed AFTER DELETE ON jobs BEGIN
    UPDATE counts SET jobs = jobs - 1 WHERE state = old.state AND task = old.task;
    DELETE FROM logs WHERE serial = old.serial;
    INSERT INTO events SELECT NULL, 'removed', old.id, old.task FROM listening;
END;
