"""Writing records to standard error, which every process shares and whose reader may stop reading.

Three rules hold:

- Nobody waits for the reader. A record that cannot go out now joins a backlog, which a thread writes and which
  is bounded. Records beyond it are dropped, and their number is logged when there is room again.
- A record is written whole. The kernel splits a long write to a pipe or socket, so writers take turns by a lock.
- While the reader keeps up, a worker's record is out before the call returns, so a crash just after cannot lose it.

O_NONBLOCK would be simpler, but it acts on every process's copy of the stream, and the app's `print` would fail.
"""

import fcntl
import os
import select
import stat
import threading
import time
from collections import deque
from collections.abc import Callable

STDERR = 2
BACKLOG_LIMIT = 4 << 20  # bytes, in each process

_HANDOVER = 0.02  # how long a worker waits for the thread to write a record, if no other is ahead of it
_FLUSH_PATIENCE = 0.5  # how long an exit waits for a reader that takes nothing
_LONGEST_FLUSH = 5.0
_BRIEF_LOCK_ATTEMPTS = 5  # a millisecond
_PATIENT_LOCK_ATTEMPTS = 200  # two seconds


class Stream:
    """One process's way to standard error. `loss_notice` makes the record that reports dropped ones.

    With `write_through` off, as in the master, only the thread ever writes, so not even a disk can hold up a caller.
    """

    def __init__(self, loss_notice: Callable[[int], bytes], write_through: bool) -> None:
        self._loss_notice = loss_notice
        self._write_through = write_through
        mode = os.fstat(STDERR).st_mode
        self._is_pipe = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        self._has_reader = self._is_pipe or os.isatty(STDERR)
        self.reset()

    def reset(self) -> None:
        """Start empty. A forked child must, since the backlog and the thread are its parent's."""
        self._guard = threading.RLock()  # A signal handler may log in the middle of a write.
        self._backlog: deque[tuple[bytes, int]] = deque()  # with how many records each accounts for
        self._backlog_size = 0
        self._dropped = 0
        self._in_hand = 0  # records that the batch being written accounts for
        self._batches_written = 0
        self._given_up = False
        self._thread: threading.Thread | None = None  # for as long as there is a backlog
        self._room = select.poll()
        self._room.register(STDERR, select.POLLOUT)

    def write(self, record: bytes) -> None:
        with self._guard:
            is_first = not (self._thread or self._backlog)
            if is_first and self._write_through and self._write_now(record):
                return
            if self._backlog and self._backlog_size + len(record) > BACKLOG_LIMIT:
                self._dropped += 1
            else:
                self._add(record)
            thread = self._thread or self._start_thread()
        if is_first and self._write_through and thread:
            thread.join(_HANDOVER)

    def flush(self) -> None:
        """Wait for the backlog to be written, but only while the reader is taking it."""
        deadline = time.monotonic() + _LONGEST_FLUSH
        while (thread := self._thread) and not self._given_up and time.monotonic() < deadline:
            before = self._batches_written
            thread.join(_FLUSH_PATIENCE)
            if self._batches_written == before:
                return

    def give_up(self) -> int:
        """For a process that is ending: flush, forget what is left, and say how many records are lost so."""
        self.flush()
        with self._guard:
            lost = self._dropped + self._in_hand + sum(count for _, count in self._backlog)
            self._backlog.clear()
            self._backlog_size = self._dropped = self._in_hand = 0
            self._given_up = bool(lost)
            return lost

    def _write_now(self, record: bytes) -> bool:
        """Write it if that is sure not to wait for a reader."""
        if not self._has_reader:
            _write_all(record)
            return True
        # A pipe that polls writable takes PIPE_BUF bytes at once. A terminal promises nothing.
        if not self._is_pipe or len(record) > select.PIPE_BUF or not _lock(_BRIEF_LOCK_ATTEMPTS):
            return False
        try:
            if has_room := bool(self._room.poll(0)):
                _write_all(record)
            return has_room
        finally:
            _unlock()

    def _add(self, record: bytes, count: int = 1) -> None:
        self._backlog.append((record, count))
        self._backlog_size += len(record)

    def _start_thread(self) -> threading.Thread | None:
        """It is published only once it runs, since `flush` joins it without the guard."""
        thread = threading.Thread(target=self._write_backlog, name="prefork-log", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # No thread is to be had. The next record tries again.
            return None
        self._thread = thread
        return thread

    def _write_backlog(self) -> None:
        while batch := self._next_batch():
            if self._is_pipe:
                _write_in_turn(batch)
            else:
                _write_all(batch)
            self._batches_written += 1

    def _next_batch(self) -> bytes:
        """One long record, or as many short ones as a pipe takes in one piece. Taking none ends the thread."""
        with self._guard:
            backlog = self._backlog
            if self._dropped and self._backlog_size < BACKLOG_LIMIT // 2:
                self._add(self._loss_notice(self._dropped), self._dropped)
                self._dropped = 0
            if not backlog:
                self._thread, self._in_hand = None, 0
                return b""
            batch, self._in_hand = backlog.popleft()
            while backlog and len(batch) + len(backlog[0][0]) <= select.PIPE_BUF:
                record, count = backlog.popleft()
                batch += record
                self._in_hand += count
            self._backlog_size -= len(batch)
            return batch


def _write_in_turn(data: bytes) -> None:
    """The lock's holder may be waiting for the reader too. If it is not, it is stopped, and loses its turn."""
    _wait_for_room()
    while not _lock(_PATIENT_LOCK_ATTEMPTS) and not select.select((), (STDERR,), (), 0)[1]:
        _wait_for_room()
    try:
        _write_all(data)
    finally:
        _unlock()


def _lock(attempts: int) -> bool:
    """False if another process keeps the lock. A stream that cannot be locked is everyone's."""
    for attempt in range(attempts):
        try:
            fcntl.lockf(STDERR, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            time.sleep(attempt * 0.0001)
            continue
        except OSError:
            pass
        return True
    return False


def _unlock() -> None:
    try:
        fcntl.lockf(STDERR, fcntl.LOCK_UN)
    except OSError:
        pass


def _wait_for_room() -> None:
    try:
        select.select((), (STDERR,), ())
    except OSError:
        pass  # It has been closed, as the write will find.


def _write_all(data: bytes) -> None:
    while data:
        try:
            data = data[os.write(STDERR, data) :]
        except BlockingIOError:  # Another holder of this stream made it non-blocking.
            _wait_for_room()
        except OSError:
            return  # A full disk or a closed pipe costs the record, not the request.
