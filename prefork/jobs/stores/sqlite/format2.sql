-- From format 1 to 2. A new file is made by running every step in turn.
-- A later field that only Python reads needs no step: see `AttemptPolicy` in rules.py.

-- Format 1 checks the version only when it connects. Renaming what it writes shuts out its open
-- connections too, and the views at the end make their error say why.
ALTER TABLE jobs RENAME TO records;

ALTER TABLE records ADD COLUMN key TEXT;  -- what the task's limits are counted by
ALTER TABLE records ADD COLUMN expires_at REAL;
ALTER TABLE records ADD COLUMN retried_at REAL;
ALTER TABLE records ADD COLUMN awaits INTEGER NOT NULL DEFAULT 0;

-- Of the run that wrote the line.
ALTER TABLE logs ADD COLUMN run_attempt INTEGER;
ALTER TABLE logs ADD COLUMN run_started_at REAL;

CREATE INDEX expiry ON records (expires_at) WHERE expires_at IS NOT NULL AND finished_at IS NULL AND token IS NULL;

-- Nearly all moves are into these two states, in batches, and work.py counts those a batch at a time.
DROP TRIGGER moved;
CREATE TRIGGER moved AFTER UPDATE OF state ON records WHEN new.state != 'active' AND new.state != 'complete' BEGIN
    UPDATE counts SET jobs = jobs - 1 WHERE state = old.state AND task = old.task;
    INSERT INTO counts VALUES (new.state, new.task, 1) ON CONFLICT DO UPDATE SET jobs = jobs + 1;
    INSERT INTO events
    SELECT NULL,
           iif(old.state = 'active' AND new.finished_at IS NULL AND new.attempts = old.attempts,
               'retrying', new.state),
           new.id, new.task
    FROM listening;
END;

-- `tasks` has a name a line, and is NULL for a worker of format 1.
CREATE TABLE leases (
    name TEXT PRIMARY KEY, origin TEXT NOT NULL, expires REAL NOT NULL, tasks TEXT
) STRICT, WITHOUT ROWID;
INSERT INTO leases SELECT name, origin, expires, NULL FROM workers;

-- Limits: see limits.py. `key` is '' for a limit on the whole task.
CREATE TABLE places (
    worker TEXT, run TEXT, task TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY (worker, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX occupancy ON places (task, key);
INSERT INTO places SELECT name, '', place, '' FROM workers WHERE place IS NOT NULL;
DROP TABLE workers;

CREATE TABLE rates (task TEXT, key TEXT, next_start REAL NOT NULL, PRIMARY KEY (task, key)) STRICT, WITHOUT ROWID;
CREATE INDEX rates_by_time ON rates (next_start);

-- Each key has a line of its own, and `heads` has the first job of each.
DROP INDEX line;
CREATE INDEX line ON records (task, priority) WHERE key IS NULL AND state = 'queued';
CREATE INDEX keyed_line ON records (task, key, priority) WHERE key IS NOT NULL AND state = 'queued';
CREATE TABLE heads (
    task TEXT, key TEXT, priority INTEGER NOT NULL, serial INTEGER NOT NULL, shut_until REAL, PRIMARY KEY (task, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX open_heads ON heads (task, priority, serial) WHERE shut_until IS NULL;
CREATE INDEX shut_heads ON heads (shut_until) WHERE shut_until IS NOT NULL;

-- Inserting here is SQLite's way to call a procedure: it finds a key's first job anew.
CREATE VIEW find_head (task, key) AS SELECT NULL, NULL;
CREATE TRIGGER finding_head INSTEAD OF INSERT ON find_head BEGIN
    INSERT INTO heads (task, key, priority, serial)
    SELECT task, key, priority, serial FROM records INDEXED BY keyed_line
    WHERE state = 'queued' AND task = new.task AND key = new.key ORDER BY priority, serial LIMIT 1
    ON CONFLICT DO UPDATE SET priority = excluded.priority, serial = excluded.serial;
    DELETE FROM heads WHERE task = new.task AND key = new.key AND NOT EXISTS (
        SELECT 1 FROM records INDEXED BY keyed_line WHERE state = 'queued' AND task = new.task AND key = new.key
    );
END;
CREATE TRIGGER keyed_added AFTER INSERT ON records WHEN new.key IS NOT NULL BEGIN
    INSERT INTO find_head VALUES (new.task, new.key);
END;
CREATE TRIGGER keyed_moved AFTER UPDATE OF state ON records WHEN new.key IS NOT NULL BEGIN
    INSERT INTO find_head VALUES (new.task, new.key);
END;
CREATE TRIGGER keyed_removed AFTER DELETE ON records WHEN old.key IS NOT NULL BEGIN
    INSERT INTO find_head VALUES (old.task, old.key);
END;

-- Jobs that come after others: see joins.py. `earlier` has an id a line in `joins`, and is a serial in `waits`.
CREATE TABLE joins (serial INTEGER PRIMARY KEY, not_before REAL, earlier TEXT NOT NULL) STRICT;
CREATE TABLE waits (
    earlier INTEGER, later INTEGER, met INTEGER NOT NULL, PRIMARY KEY (earlier, later)
) STRICT, WITHOUT ROWID;
CREATE INDEX by_later ON waits (later, met);
CREATE TRIGGER join_removed AFTER DELETE ON records WHEN old.awaits BEGIN
    DELETE FROM joins WHERE serial = old.serial;
END;

CREATE TABLE descriptions (task TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE timers (task TEXT PRIMARY KEY, plan TEXT NOT NULL, last_job TEXT) STRICT, WITHOUT ROWID;
CREATE TABLE bells (number INTEGER PRIMARY KEY, crew TEXT NOT NULL, until REAL NOT NULL) STRICT;

-- A later step must drop these before it renames anything.
CREATE VIEW jobs AS SELECT * FROM "jobs. The store is now in format 2. Upgrade prefork";
CREATE VIEW workers AS SELECT * FROM "workers. The store is now in format 2. Upgrade prefork";
