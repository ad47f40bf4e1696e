"""--preload's check that importing the app left nothing behind that forked workers would share by mistake."""

import gc
import os
import socket
import stat
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from prefork.errors import PreforkError

_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


@contextmanager
def checked() -> Iterator[None]:
    before = _open_descriptors()
    yield
    gc.collect()  # A connection that is only garbage closes now.
    _rehearse_fork()
    hazards = [
        f"the thread '{each.name}'" for each in threading.enumerate() if each is not threading.main_thread()
    ]
    hazards += filter(None, map(_hazard, sorted(_open_descriptors() - before)))
    if hazards:
        raise PreforkError(
            f"--preload is not safe: importing the app left {', '.join(hazards)}. A thread does not survive a fork, "
            "and workers would share each connection. Create them on first use, or drop --preload."
        )


def _rehearse_fork() -> None:
    """Run the at-fork hooks, in which a careful library closes what it must not share."""
    with warnings.catch_warnings(action="ignore"):  # If threads are running, we say so more precisely.
        if not (pid := os.fork()):
            os._exit(0)
    os.waitpid(pid, 0)


def _open_descriptors() -> set[int]:
    names = os.listdir("/dev/fd")
    return {int(name) for name in names if os.path.lexists(f"/dev/fd/{name}")}  # less the listing's own


def _hazard(fd: int) -> str | None:
    mode = os.fstat(fd).st_mode
    if stat.S_ISSOCK(mode):
        with socket.socket(fileno=os.dup(fd)) as sock:
            try:
                peer = sock.getpeername()
            except OSError:
                peer = None
            if sock.type == socket.SOCK_DGRAM:
                return None  # Syslog and statsd send whole datagrams, and expect no answer.
            where = f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else peer
            return f"a socket connected to {where}" if where else "an open socket"
    path = os.path.realpath(f"/dev/fd/{fd}")
    if stat.S_ISREG(mode) and (path.endswith(_SQLITE_SUFFIXES) or _begins_like_sqlite(fd)):
        return f"the SQLite file {path} open"
    return None


def _begins_like_sqlite(fd: int) -> bool:
    try:
        return os.pread(fd, 15, 0) == b"SQLite format 3"  # Opening it anew would drop the process's locks.
    except OSError:
        return False
