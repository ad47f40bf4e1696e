"""A command's end of the control socket: choosing a server, and talking to it."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from time import monotonic, sleep
from typing import Any

import click

from prefork.errors import PreforkError
from prefork.process import rendezvous
from prefork.process.channel import Channel, Message

_PATIENCE = 10.0  # for a first word; the outcome may take as long as the server's own deadlines allow
_TIME_TO_EXIT = 2.0


class Remote:
    """A connection to one running master. The kernel, and not the peer, says whose it is."""

    def __init__(self, address: str) -> None:
        """Raises OSError."""
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(_PATIENCE)
            sock.connect(address)
        except OSError:
            sock.close()
            raise
        self.pid, self.uid = rendezvous.peer(sock)
        self._channel = Channel(sock)

    def ask(self, op: str, **details: object) -> Message:
        """Print the progress that the server reports, and return its last word."""
        channel, deadline = self._channel, monotonic() + _PATIENCE
        channel.send({"op": op, **details})
        heard = False
        while not channel.ended:
            if not heard and monotonic() >= deadline:
                raise PreforkError(f"The server (pid {self.pid}) has not answered in {_PATIENCE:g}s.")
            for message in channel.wait_messages(None if heard else max(deadline - monotonic(), 0)):
                heard = True
                if message["op"] == "failed":
                    raise PreforkError(message["text"])
                if message["op"] == "done":
                    return message
                click.echo(message["text"])
        raise ServerGone(f"The server (pid {self.pid}) has ended.")

    def wait_for_exit(self) -> None:
        """For a moment only, as a program that embeds a cluster may have more to do."""
        import psutil

        deadline = monotonic() + _TIME_TO_EXIT
        with suppress(psutil.Error, OSError):
            while (
                self.pid
                and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
                and monotonic() < deadline
            ):
                sleep(0.005)


class ServerGone(PreforkError):
    """The master ended before it gave the outcome."""


def command(function: Callable[..., None]) -> click.Command:
    """A command whose first parameter is the server that the user means."""

    @wraps(function)
    def run(control: str | None, master: int | None, **options: Any) -> None:
        function(_at_path(control) if control and not master else _find(master), **options)

    made = click.command(run)
    made.params += [
        click.Option(
            ["--control"], metavar="PATH", envvar="PREFORK_CONTROL", help="The server's --control socket."
        ),
        click.Option(
            ["--master"], metavar="PID", type=click.IntRange(1), help="The pid of the server's master."
        ),
    ]
    made.epilog = "With neither --control nor --master, this means the server started from this directory."
    return made


def _at_path(path: str) -> Remote:
    try:
        return _usable(Remote(path))
    except (FileNotFoundError, ConnectionRefusedError):
        raise PreforkError(f"No server is listening on {path} (--control).") from None
    except PermissionError:
        raise PreforkError(f"{path} belongs to another user. Run this command as that user.") from None
    except OSError as error:
        raise PreforkError(f"Cannot reach {path} (--control): {error.strerror or error}.") from None


def _usable(remote: Remote) -> Remote:
    if os.geteuid() not in (remote.uid, 0):
        raise _not_ours(remote)
    return remote


def _not_ours(remote: Remote) -> PreforkError:
    or_else = f", or name it with --master {remote.pid}" * (os.geteuid() == 0)
    return PreforkError(
        f"The server (pid {remote.pid}) belongs to uid {remote.uid}. Run this command as that user{or_else}."
    )


def _find(master: int | None) -> Remote:
    directory = rendezvous.typed_directory()
    entries = rendezvous.entries()
    found: dict[Remote, bool] = {}  # whether each is known by a --control path too
    for entry in entries:
        if entry.pid == master if master else entry.belongs_to(directory):
            try:
                found[Remote(entry.address)] = entry.spare
            except OSError:
                continue
    if master:
        for remote in found:
            if remote.pid == master:
                return _usable(remote)
        raise PreforkError(f"Pid {master} is not the master of a running server (--master).")
    # Even root takes only its own servers unasked: any user can take a name that claims this directory.
    ours = [each for each in found if each.uid == os.geteuid()]
    ours = [each for each in ours if not found[each]] or ours
    if len(ours) == 1:
        return ours[0]
    if ours:
        choices = "".join(
            f"\n  --master {each.pid}  {_summary(each)}" for each in sorted(ours, key=lambda r: r.pid)
        )
        raise PreforkError(f"{len(ours)} servers were started from {directory}. Choose one:{choices}")
    if found:
        raise _not_ours(next(iter(found)))
    pids = ", ".join(map(str, sorted(entry.pid for entry in entries)[:10]))
    elsewhere = f" Masters started elsewhere: {pids}." * bool(pids)
    raise PreforkError(
        f"No server was started from {directory}. Name one with --control PATH or --master PID.{elsewhere}"
    )


def _summary(remote: Remote) -> str:
    try:
        status = remote.ask("status")["status"]
    except PreforkError:
        return "(not answering)"
    return " ".join(filter(None, (status["command"], status["app"], *status["addresses"])))
