"""Starting a release's template, from the interpreter and directory as the user typed them."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass

from prefork.errors import PreforkError
from prefork.process import descriptors, rendezvous, system
from prefork.process.channel import PROTOCOL, Link, Message
from prefork.process.launch import launch, resolve_directory_of
from prefork.process.reactor import Reactor
from prefork.supervisor.program import Program
from prefork.supervisor.records import Release

_TIME_TO_DIE = 0.25


@dataclass(frozen=True)
class Place:
    """Where code comes from. With its symlinks it may mean a new release each time; `resolved`, it is one."""

    directory: str
    python: str

    @classmethod
    def as_typed(cls) -> "Place":
        directory = rendezvous.typed_directory()
        # A script's #! line names the interpreter of one virtualenv; the path to the script may go through a symlink.
        beside = os.path.join(directory, os.path.dirname(sys.argv[0]), os.path.basename(sys.executable))
        relative = os.path.join(directory, sys.orig_argv[0])
        for python in (beside, relative):
            if resolve_directory_of(python) == resolve_directory_of(sys.executable):
                return cls(directory, python)
        return cls(directory, sys.executable)

    def resolved(self, chdir: str | None) -> "Place":
        directory = os.path.realpath(os.path.join(self.directory, chdir or ""))
        if not os.path.isdir(directory):
            raise PreforkError(f"There is no directory {directory}{' (--chdir)' * bool(chdir)}.")
        return Place(directory, resolve_directory_of(self.python))


class Template:
    """A release's template process, which can be started again if it dies."""

    def __init__(self, reactor: Reactor, release: Release, place: Place, program: Program) -> None:
        self.release = release
        self.place = place
        self.process: subprocess.Popen[bytes] | None = None
        self._reactor = reactor
        self._program = program
        self._complaint: str | None = None
        self._sources = -1

    def start(self, on_message: Callable[[Message], object], on_exit: Callable[[str], object]) -> None:
        """Raises OSError if it cannot."""
        if self._sources < 0:
            self._sources = system.anonymous_file("sources")
            fcntl.fcntl(self._sources, fcntl.F_SETFL, os.O_APPEND)
        with ExitStack() as kept:
            self._dump = system.anonymous_file("dump")
            kept.callback(os.close, self._dump)
            lifeline, writer = os.pipe()
            kept.callback(descriptors.close_all, (lifeline, writer))
            self._shared = (lifeline, self._sources, self._dump)
            launched = launch(self.place.python, self.place.directory)
            self.process = launched.process
            self._link = Link(
                self._reactor,
                launched.sock,
                lambda message: self._on_message(message, on_message),
                lambda: on_exit(self.stop()),
            )
            kept.callback(self._link.close)
            self._resources = kept.pop_all()
        self._complaint, self._greeted = None, False
        self._link.start()

    def ask_for_stacks(self) -> None:
        if self.process and self._greeted:  # Before that, the signal would kill it.
            self.process.send_signal(system.DUMP_SIGNAL)

    def stacks(self) -> str:
        """What faulthandler has written since this was last asked."""
        return system.read_dump(self._dump) if self.process else ""

    def send(self, message: Message, fds: list[int]) -> None:
        self._link.send(message, fds)

    def stop(self) -> str:
        """End the process, and say what was wrong with it, supposing that it ended unasked."""
        process, self.process = self.process, None
        if process is None:
            return ""
        process.kill()
        try:
            status = system.ExitStatus.from_returncode(process.wait(_TIME_TO_DIE))
        except subprocess.TimeoutExpired:
            status = system.ExitStatus()  # It is stuck on a disk, or is large. `subprocess` reaps it later.
        dump = system.read_dump(self._dump)
        self._resources.close()
        return self._complaint or f"The template {status}.\n{dump}".rstrip()

    def close(self) -> None:
        self.stop()
        if self._sources >= 0:
            os.close(self._sources)
            self._sources = -1

    def _on_message(self, message: Message, otherwise: Callable[[Message], object]) -> None:
        if message["op"] == "failed":
            self._complaint = message["cause"]
        elif message["op"] != "hello":
            otherwise(message)
        elif message["protocol"] != PROTOCOL:
            self._complaint = (
                "The new release has a version of prefork that this master cannot drive. Restart it."
            )
            self._link.finish()
        else:
            self._greeted = True
            self._send_setup(message["path"])

    def _send_setup(self, native_path: list[str]) -> None:
        copies: list[int] = []
        try:
            copies.extend(map(os.dup, self._shared))
        except OSError as error:
            descriptors.close_all(copies)
            self._complaint = f"Cannot set the template up: {error.strerror}."
            self._link.finish()
        else:
            self.send(self._setup(native_path), copies)

    def _setup(self, native_path: list[str]) -> Message:
        pools = list(
            self.release.pools.values()
        )  # A release of the app lists the lasting ones only for their size.
        return {
            "op": "setup",
            "settings": asdict(self.release.settings),
            "pools": [(pool.entry, pool.app) for pool in pools if pool.lasting == pools[0].lasting],
            "program": self._program.describe(native_path),
            "env": self.release.variables,
        }
