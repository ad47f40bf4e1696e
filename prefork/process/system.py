"""Small seams over the operating system. Calls that only Linux has are here, each with what stands in elsewhere."""

import fcntl
import grp
import os
import pwd
import signal
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from prefork.errors import PreforkError

# Each call is asked for by name, since what a Python has depends on where it was built as well as where it runs.
_LINUX = sys.platform == "linux"

# Asks a worker to write its threads' stacks. Apps have their own uses for SIGUSR1 and SIGUSR2.
DUMP_SIGNAL = signal.SIGRTMAX - 1 if hasattr(signal, "SIGRTMAX") else signal.SIGXCPU
# Asks it to look at its silent lanes; see `worker.hangs`.
HANG_SIGNAL = signal.SIGRTMAX - 2 if hasattr(signal, "SIGRTMAX") else signal.SIGXFSZ
SHUTDOWN_ENDS_LISTENING = _LINUX  # Elsewhere only closing every copy of the socket does.


def anonymous_file(name: str, size: int = 0) -> int:
    """A file with no name, to share between processes. Its pages cost nothing until they are touched."""
    fd = _file_in_memory(f"prefork-{name}")
    if fd is None:
        import tempfile

        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.ftruncate(fd, size)
    return fd


def _file_in_memory(name: str) -> int | None:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    if not _LINUX:
        return None
    import ctypes  # A Python that was built for an old glibc, as conda's is, lacks only the wrapper.

    if (fd := int(ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), 1))) < 0:  # MFD_CLOEXEC
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def path_of(fd: int) -> str:
    """The name of an open file, or "" if the system does not tell."""
    try:
        if hasattr(fcntl, "F_GETPATH"):
            return os.fsdecode(fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return os.readlink(f"/proc/self/fd/{fd}")
    except OSError:
        return ""


def arm_lifeline(fd: int, armed: bool = True) -> None:
    """Have the kernel kill this process when the pipe `fd` loses its last writer, or is written to.

    It needs no help from Python, so it also ends a process that is stopped, or stuck in C with the GIL.
    A process that leads a group takes the group with it. Only Linux can; elsewhere the template does the killing.
    """
    if hasattr(fcntl, "F_SETSIG"):
        pid = os.getpid()
        fcntl.fcntl(fd, fcntl.F_SETOWN, -pid if os.getpgrp() == pid else pid)
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC if armed else 0)


def defer_accept(listener: socket.socket) -> None:
    """Report a new connection only once it has sent something, so that it is served in a single turn."""
    if hasattr(socket, "TCP_DEFER_ACCEPT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)


def set_title(role: str) -> None:
    """Not on macOS, where setproctitle calls CoreFoundation, which crashes a process on either side of a fork."""
    if sys.platform == "darwin":
        return
    ours = "SPT_NOENV" not in os.environ
    os.environ.setdefault("SPT_NOENV", "1")  # or the title would overwrite /proc/PID/environ
    from setproctitle import setproctitle

    setproctitle(f"prefork: {role}")
    if ours:
        del os.environ["SPT_NOENV"]


def send_signal(pid: int, number: int) -> None:
    """Signal a process, or with a negative `pid` its group, if it is still there."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass


@dataclass(frozen=True)
class ExitStatus:
    """How a process ended. Both are None if that is unknown because its parent died first."""

    code: int | None = None
    signal: str | None = None

    @classmethod
    def from_returncode(cls, returncode: int) -> "ExitStatus":
        if returncode >= 0:
            return cls(code=returncode)
        names = {int(each): each.name for each in signal.Signals}
        return cls(signal=names.get(-returncode, f"signal {-returncode}"))

    @property
    def clean(self) -> bool:
        return self.code == 0

    def __str__(self) -> str:
        if self.signal:
            return f"was killed by {self.signal}"
        return "ended" if self.code is None else f"exited with code {self.code}"


@dataclass(frozen=True)
class Identity:
    """The user and group that workers run as."""

    uid: int
    gid: int
    account: pwd.struct_passwd | None

    @classmethod
    def look_up(cls, user: str | None, group: str | None) -> "Identity":
        uid, gid, account = os.getuid(), os.getgid(), None
        if user:
            try:
                account = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
                uid, gid = account.pw_uid, account.pw_gid
            except (KeyError, OverflowError):
                if not user.isdecimal():
                    raise PreforkError(f"There is no user '{user}' (--user).") from None
                uid = gid = int(user)
        if group:
            try:
                gid = int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
            except KeyError:
                raise PreforkError(f"There is no group '{group}' (--group).") from None
        if os.geteuid() != 0 and not (uid == os.getuid() and gid in (os.getgid(), *os.getgroups())):
            raise PreforkError("Only root can run workers as another user or group. Drop --user and --group.")
        return cls(uid, gid, account)

    def assume(self) -> None:
        if (self.uid, self.gid) == (os.getuid(), os.getgid()) or os.geteuid() != 0:
            return  # Anyone but root can name only a group that they are in already.
        if account := self.account:
            os.initgroups(account.pw_name, self.gid)
            os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
        else:
            os.setgroups([])
        os.setgid(self.gid)
        os.setuid(self.uid)


def read_dump(fd: int) -> str:
    """Take the text out of an anonymous file that another process writes to."""
    text = os.pread(fd, 1 << 16, 0).decode(errors="replace")
    if text:
        os.ftruncate(fd, 0)
        os.lseek(fd, 0, os.SEEK_SET)
    lines = text.partition("\nExtension modules:")[0].splitlines()
    return "\n".join(line for line in lines if "<frozen importlib" not in line).strip()


def cpu_seconds(pid: int | None) -> float:
    """The CPU time that a process has used; 0 if it has ended."""
    if not _LINUX:
        return _ask_psutil(pid, lambda process: sum(process.cpu_times()[:2]))
    try:
        # This is the clock that clock_getcpuclockid(3) names. It costs one system call.
        return time.clock_gettime(~pid << 3 | 2) if pid else 0
    except OSError:
        return 0


# On Linux these two read /proc themselves. Importing psutil would cost every master time and memory, and
# importing it late would fail once the virtualenv that the master started from has been deleted.


def resident_memory(pid: int | None) -> int:
    """In bytes, with shared pages; 0 if the process has ended."""
    return _memory(pid, "status", b"VmRSS:")


def private_memory(pid: int | None) -> int:
    """The bytes that would be freed if the process ended. The kernel walks every page to count them."""
    # A container's root may not look so closely at another user's process.
    return _memory(pid, "smaps_rollup", b"Private_") or _memory(pid, "status", b"RssAnon:")


def _memory(pid: int | None, table: str, prefix: bytes) -> int:
    if not _LINUX:
        return int(_ask_psutil(pid, lambda process: process.memory_info().rss))
    try:
        with open(f"/proc/{pid}/{table}", "rb") as lines:
            return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(prefix))
    except OSError:
        return 0


def _ask_psutil(pid: int | None, question: Callable[[Any], float]) -> float:
    import psutil

    try:
        return question(psutil.Process(pid)) if pid else 0
    except (psutil.Error, OSError):
        return 0
