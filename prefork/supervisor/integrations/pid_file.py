"""--pid. The master holds a lock on the file, so one that a killed server left behind is no obstacle."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from prefork.errors import PreforkError


@contextmanager
def written(path: str) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            # In a shared directory, a symlink could lead a root master to any file.
            fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
            stack.callback(os.close, fd)
            _take(fd, path)
        except OSError as error:
            raise PreforkError(f"Cannot write {path} (--pid): {error.strerror}.") from None
        stack.callback(_remove, os.path.abspath(path), os.fstat(fd))
        yield


def _take(fd: int, path: str) -> None:
    before = os.pread(fd, 32, 0).strip()
    if before and not before.isdigit():
        raise PreforkError(f"{path} holds something other than a pid. Choose another file with --pid.")
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise PreforkError(f"{path} is in use by pid {before.decode()}. Choose another with --pid.") from None
    os.ftruncate(fd, 0)
    os.write(fd, b"%d\n" % os.getpid())


def _remove(path: str, ours: os.stat_result) -> None:
    with suppress(OSError):
        if os.path.samestat(os.lstat(path), ours):
            os.unlink(path)
