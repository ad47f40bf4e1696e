"""Waking idle workers, for which SQLite itself has no means."""

import os
import select
import time
import weakref

from prefork.jobs.errors import StoreError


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
