"""Telling whether a worker that another master started on this host has died, without waiting out its lease."""

import os
from functools import cache
from pathlib import Path

from prefork.jobs.model import WorkerInfo


def origin_of(master: str) -> str:
    """Names a master, given as TOKEN/PID, so that others that share its pids can look for it."""
    return f"{_pid_space() or 'unknown'}/{master}"


@cache
def _pid_space() -> str | None:
    """None where /proc does not tell. Leases alone decide then, which takes longer and is as safe."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return None


def died_here(worker: WorkerInfo) -> bool:
    """Whether it was on this host, and has died together with its master."""
    if not (_pid_space() and worker.origin.startswith(origin_of(""))):
        return False
    return not exists(int(worker.origin.rpartition("/")[2])) and not exists(pid_of(worker.name))


def pid_of(worker: str) -> int:
    return int(worker.split(":")[-2])


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return True
