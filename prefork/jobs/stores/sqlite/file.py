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
import select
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


class Gate:
    """A connection and the right to use it. Each `with` block is one transaction."""

    def __init__(self, path: str | None, begin: str) -> None:
        self.lock = threading.RLock()
        self._path = path
        self._begin = begin
        self._db: apsw.Connection | None = None
        self._give_up_at = 0.0
        if path is not None:
            with _forking:
                _gates.add(self)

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


class Bell:
    """Wakes one idle worker of a crew, through a named pipe beside the file, which containers can share too.

    A ring that nobody hears stays in the pipe, so none is lost between a worker's last look and its
    sleep. The worker that wakes takes all rings, and rings again if it leaves work behind.
    """

    def __init__(self, database: str, number: int) -> None:
        self._database = database
        self._path = f"{database}-bell{number or ''}"
        self._fd: int | None = None

    def ring(self) -> None:
        try:
            os.write(self._fd or self._open(), b"!")
        except OSError:
            # The pipe is full of rings, or out of reach. The job is stored, and the slow poll finds it.
            pass

    def wait(self, timeout: float, interrupt: int) -> None:
        try:
            fd = self._fd or self._open()
        except OSError as error:
            raise StoreError(f"The pipe {self._path} cannot be used: {error.strerror}.") from error
        poller = select.poll()
        poller.register(fd, select.POLLIN)
        poller.register(interrupt, select.POLLIN)
        deadline = time.monotonic() + timeout
        while [ready for ready, _ in poller.poll(max(0, deadline - time.monotonic()) * 1000)] == [fd]:
            try:
                os.read(fd, 1 << 16)
                return
            except BlockingIOError:
                continue

    def _open(self) -> int:
        try:
            os.mkfifo(self._path)
            is_new = True
        except FileExistsError:
            is_new = False
        # Open at both ends, the pipe never blocks an open, reads as ended or raises SIGPIPE.
        self._fd = fd = os.open(self._path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
        weakref.finalize(self, os.close, fd).atexit = False
        if is_new:
            # As SQLite does for its own side files: whoever may use the database may use this too.
            model = os.stat(self._database)
            os.fchmod(fd, model.st_mode & 0o666)
            if os.geteuid() == 0:
                os.fchown(fd, model.st_uid, model.st_gid)
        return fd


def _explain(error: apsw.Error) -> str:
    if isinstance(error, apsw.BusyError):
        return f"another process has held its write lock for {LOCK_TIMEOUT:g} s"
    if isinstance(error, apsw.CantOpenError | apsw.ReadOnlyError):
        return f"{error}. Check that its directory exists and is writable, or set PREFORK_JOBS_URL"
    return str(error)


_gates: weakref.WeakSet[Gate] = weakref.WeakSet()
_forking = threading.RLock()
_shut: list[Gate] = []


def _before_fork() -> None:
    _forking.acquire()
    for gate in _gates:
        gate.lock.acquire()
        _shut.append(gate)
        gate.close()


def _after_fork() -> None:
    while _shut:
        _shut.pop().lock.release()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
