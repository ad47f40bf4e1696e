"""Safe access to one SQLite file from many threads and processes.

- No connection is open across a fork. SQLite tracks a file's locks per process, so a child that
  inherits that record believes it has locks that it has not, and its commits are silently lost.
- The file is opened only through SQLite: closing any other descriptor for it drops the locks.
- A write takes the write lock at its start, where waiting for it cannot deadlock.
- Reads have a connection of their own, so they never queue behind a thread that waits to write.
- A commit does not wait for the disk. `sync` does that afterwards, with the write lock released, so
  that a worker can already begin the job, and the syncs of many producers overlap.
"""

import os
import threading
import time
import weakref
from importlib.resources import files
from types import TracebackType

import apsw

from prefork.jobs.errors import StoreError, StoreUnfit
from prefork.jobs.stores.base import FORMAT, newer_format

LOCK_TIMEOUT = 10.0
APPLICATION_ID = int.from_bytes(b"pfjq")
_LASTING = (apsw.CantOpenError, apsw.ReadOnlyError, apsw.NotADBError, apsw.CorruptError)


class Transactions:
    """A connection and the right to use it. Each `with` block is one transaction."""

    def __init__(self, path: str | None, begin: str) -> None:
        self.lock = threading.RLock()
        self._path = path
        self._begin = begin
        self._db: apsw.Connection | None = None
        self._give_up_at = 0.0
        if path is not None:
            with _forking:
                _instances.add(self)

    def __enter__(self) -> apsw.Connection:
        self._give_up_at = time.monotonic() + LOCK_TIMEOUT
        self.lock.acquire()
        try:
            db = self._db or self._connect()
            db.execute(self._begin)
        except BaseException as error:
            self._finish(error)
            raise
        return db

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._finish(error)

    def sync(self) -> None:
        """Wait until every commit so far is on disk.

        Each is either still in the write-ahead log, or was moved out by a checkpoint, which syncs.
        SQLite keeps no lock on the log itself, so closing this descriptor drops none.
        """
        if self._path is None:
            return
        try:
            fd = os.open(f"{self._path}-wal", os.O_RDONLY)
            try:
                getattr(os, "fdatasync", os.fsync)(fd)  # macOS has only the latter.
            finally:
                os.close(fd)
        except FileNotFoundError:
            pass  # The last connection has closed since, with a checkpoint.
        except OSError as error:
            raise StoreError(f"The job store {self._path} cannot be synced: {error.strerror}.") from error

    def _finish(self, error: BaseException | None) -> None:
        try:
            if error is None and self._db:
                try:
                    self._db.execute("COMMIT")
                except apsw.Error as failure:
                    error = failure
            if error is not None and self._db and self._db.in_transaction:
                self._db.execute("ROLLBACK")
        finally:
            self.lock.release()
        if isinstance(error, apsw.Error):
            kind = StoreUnfit if isinstance(error, _LASTING) else StoreError
            raise kind(f"The job store {self._path} cannot be used: {_explain(error)}.") from error

    def close(self) -> None:
        with self.lock:
            if self._db and self._path:
                self._db.close()
                self._db = None

    def _connect(self) -> apsw.Connection:
        db = apsw.Connection(self._path or ":memory:")
        try:
            db.set_busy_handler(self._keep_waiting)
            db.execute("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16000")
            db.pragma("temp_store", "memory")  # or a statement that changes many rows makes a file
            db.pragma("journal_size_limit", 64 << 20)
            found = self._format_of(db)
            if db.pragma("journal_mode") != "wal":  # Nor is a copy that VACUUM INTO made.
                self._use_wal(db)
            if found < FORMAT:
                self._upgrade(db)
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def _format_of(self, db: apsw.Connection) -> int:
        """0 for an empty file."""
        owner, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
        ).get
        if tables and owner != APPLICATION_ID:
            raise StoreUnfit(f"{self._path} is some other database. Give the jobs a file of their own.")
        if version > FORMAT:
            raise StoreUnfit(newer_format(str(self._path), version))
        return int(version) if tables else 0

    def _use_wal(self, db: apsw.Connection) -> None:
        # The switch to WAL upgrades a read lock, and so fails at once if another process is at it too.
        tries = 0
        while True:
            try:
                db.pragma("journal_mode", "wal")
                return
            except apsw.BusyError:
                tries += 1
                if not self._keep_waiting(tries):
                    raise

    def _upgrade(self, db: apsw.Connection) -> None:
        """In one transaction, so a process that is killed in the middle leaves the old format whole."""
        db.execute("BEGIN IMMEDIATE")
        for step in range(self._format_of(db) + 1, FORMAT + 1):
            db.execute(files(__package__).joinpath(f"format{step}.sql").read_text())
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {step}")
        db.execute("COMMIT")

    def _keep_waiting(self, tries: int) -> bool:
        # SQLite's own handler soon sleeps 100 ms at a time, hundreds of times as long as a write takes.
        time.sleep(0.0001 if tries < 50 else 0.002)
        return time.monotonic() < self._give_up_at


def _explain(error: apsw.Error) -> str:
    if isinstance(error, apsw.BusyError):
        return f"another process has held its write lock for {LOCK_TIMEOUT:g} s"
    if isinstance(error, apsw.CantOpenError | apsw.ReadOnlyError):
        return f"{error}. Check that its directory exists and is writable, or set PREFORK_JOBS_URL"
    return str(error)


_instances: weakref.WeakSet[Transactions] = weakref.WeakSet()
_forking = threading.RLock()
_shut: list[Transactions] = []


def _before_fork() -> None:
    _forking.acquire()
    for each in _instances:
        each.lock.acquire()
        _shut.append(each)
        each.close()


def _after_fork() -> None:
    while _shut:
        _shut.pop().lock.release()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
