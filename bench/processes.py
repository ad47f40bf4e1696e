"""A command that runs for the length of a measurement, and what its whole process tree uses.

CPU time and memory are always summed over the tree, so a master or a helper is never free.
"""

import os
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import psutil

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
ALL_CPUS = tuple(sorted(os.sched_getaffinity(0)))
SERVER_CPU = ALL_CPUS[:1]
LOAD_CPU = ALL_CPUS[-1:]

# Linux gives every process three CPU clocks. The last is exact; the others are sampled at each tick.
_SAMPLED_TOTAL, _SAMPLED_USER, _EXACT_TOTAL = range(3)


class BenchError(Exception):
    """A measurement could not be taken. The message says why."""


@dataclass(frozen=True)
class CpuTime:
    """Seconds of CPU. Subtract two readings to get the use between them."""

    total: float
    sampled_total: float
    sampled_user: float

    def __sub__(self, earlier: "CpuTime") -> "CpuTime":
        return CpuTime(
            self.total - earlier.total,
            self.sampled_total - earlier.sampled_total,
            self.sampled_user - earlier.sampled_user,
        )

    @property
    def user(self) -> float:
        return self.total * self.sampled_user / self.sampled_total if self.sampled_total else 0.0


def cpu_clock(pid: int, clock: int = _EXACT_TOTAL) -> float:
    # The id is the one that clock_getcpuclockid(3) makes. /proc would round to 10 ms.
    return time.clock_gettime(~pid << 3 | clock)


def program(name: str) -> str:
    """The path of a tool that comes from the system, and not from pip."""
    if not (path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")):
        raise BenchError(f"{name} is not installed. On Debian or Ubuntu, run `apt install {name}`.")
    return path


def pinned(command: Sequence[str], cpus: Collection[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus)), *command]


@contextmanager
def running_on(cpus: Collection[int]) -> Iterator[None]:
    """Pin this thread, for a client that runs in it."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def prepare() -> None:
    """Call first. Every child gets all the descriptors allowed, and TERM stops them as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Tree:
    """A started command and its descendants. Leaving the `with` block kills them all."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        cpus: Collection[int] = ALL_CPUS,
        env: Mapping[str, str] | None = None,
        cwd: Path = ROOT,
        output: int | None = None,
    ) -> None:
        """What it writes goes to `log()`, unless there is a descriptor for its `output`."""
        self.command = command
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115 - closed by stop()
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            pinned(command, cpus),
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=self._log if output is None else output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._root = psutil.Process(self.process.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        for member in self.members():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        # The group also holds what was orphaned earlier, or forked a moment ago.
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._log.close()

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def members(self) -> list[psutil.Process]:
        """The root first. Its session also holds the descendants whose parent has died."""
        members = {}
        with suppress(psutil.NoSuchProcess):
            members = {member.pid: member for member in (self._root, *self._root.children(recursive=True))}
        for pid in psutil.pids():
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if pid not in members and os.getsid(pid) == self.process.pid:
                    orphan = psutil.Process(pid)
                    members |= {pid: orphan} if orphan.status() != psutil.STATUS_ZOMBIE else {}
        return list(members.values())

    def each(self, read: Callable[[psutil.Process], T]) -> list[T]:
        """One reading for each process that lives long enough to give it."""
        readings = []
        for member in self.members():
            with suppress(psutil.NoSuchProcess, OSError):
                readings.append(read(member))
        return readings

    def cpu(self) -> CpuTime:
        clocks = (_EXACT_TOTAL, _SAMPLED_TOTAL, _SAMPLED_USER)
        readings = self.each(lambda member: [cpu_clock(member.pid, clock) for clock in clocks])
        return CpuTime(*(sum(reading[i] for reading in readings) for i in range(len(clocks))))

    def pss(self) -> int:
        """Bytes of memory, with each shared page divided among the processes that map it."""
        return sum(self.each(lambda member: member.memory_full_info().pss))

    def peak_added(self, work: Callable[[], object]) -> int:
        """Bytes by which the resident size rose at its highest during `work`, summed over the processes."""

        def peak(member: psutil.Process) -> int:
            status = Path(f"/proc/{member.pid}/status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024

        self.each(lambda member: Path(f"/proc/{member.pid}/clear_refs").write_text("5"))  # resets the peak
        before = sum(self.each(peak))
        work()
        return sum(self.each(peak)) - before

    def fault(self, what: str) -> BenchError:
        return BenchError(f"`{' '.join(self.command)}` did not {what}. Its log ends:\n{self.log()[-3000:]}")

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.fault(what)
            time.sleep(0.003)

    def settle(self, window: float = 0.01) -> None:
        """Wait until the tree has nothing left to do, so that it takes no CPU from the next run."""

        def quiet() -> bool:
            before = self.cpu()
            time.sleep(window)
            runnable = psutil.STATUS_RUNNING in self.each(psutil.Process.status)
            return not runnable and (self.cpu() - before).total < window / 10

        self.wait_until(quiet, "go idle")
