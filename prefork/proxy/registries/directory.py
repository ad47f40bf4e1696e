"""A registry with no daemon: each server keeps a locked file, NAME@PID-RANDOM, that holds its address.

The kernel drops the lock however the server ends. So a file that can be locked is a dead server's, and whoever
finds one removes it. No name is used twice, which makes that safe.
"""

import fcntl
import os
import secrets
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefork.config.routes import backend_address, is_service_name
from prefork.proxy import addresses
from prefork.proxy.registries.base import Instance, Registry, RegistryError

_POLL = 0.1  # no event tells of a dropped lock


class Directory(Registry):
    renew_every = 1.0
    spread = 0.5
    any_host = "127.0.0.1"

    def __init__(self, path: str | None) -> None:
        self._private = not path
        temporary = os.environ.get("TMPDIR") or "/tmp"
        self.name = os.path.abspath(path or f"{temporary}/prefork-registry-{os.geteuid()}")
        self._entry: tuple[str, int] | None = None  # the path and the descriptor

    def check(self, address: str | None = None) -> None:
        """Whoever can write here can take a service's traffic."""
        with self._explained():
            if not os.path.lexists(self.name):
                os.makedirs(self.name, 0o700, exist_ok=True)
            found = os.stat(self.name, follow_symlinks=not self._private)
        if not stat.S_ISDIR(found.st_mode):
            problem = "is not a directory"
        elif self._private and (found.st_uid != os.geteuid() or found.st_mode & 0o077):
            problem = "is not private to this user"
        elif found.st_mode & stat.S_IWOTH:
            problem = "can be written by every user"
        elif not os.access(self.name, os.R_OK | os.X_OK | (os.W_OK if address else 0)):
            problem = f"cannot be {'written' if address else 'read'} by this user"
        else:
            return
        raise RegistryError(f"The registry {self.name} {problem}. Choose another with --registry.")

    def announce(self, service: str, address: str) -> None:
        if self._entry and os.path.exists(self._entry[0]):
            return
        self.withdraw()  # Something has cleaned the directory.
        self.check(address)
        name = f"{service}@{os.getpid()}-{secrets.token_hex(4)}"
        draft, path = os.path.join(self.name, f".{name}"), os.path.join(self.name, name)
        with self._explained():
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            self._entry = (draft, fd)
            try:
                os.fchmod(fd, 0o644)
                fcntl.flock(fd, fcntl.LOCK_EX)
                os.write(fd, os.fsencode(address))
                os.rename(draft, path)
            except OSError:
                self.withdraw()
                raise
        self._entry = (path, fd)

    def withdraw(self) -> None:
        if self._entry:
            (path, fd), self._entry = self._entry, None
            with suppress(OSError):
                os.unlink(path)
            os.close(fd)

    def watch(self, service: str, after_outage: bool = False) -> Iterator[list[str]]:
        while True:
            yield [address for _, _, address in self._living(f"{service}@")]
            time.sleep(_POLL)

    def instances(self) -> list[Instance]:
        return [
            Instance(service, address, "critical", f"pid {pid}: {problem}")
            if (problem := _unreachable(address))
            else Instance(service, address, "passing", f"pid {pid}")
            for service, pid, address in self._living("")
        ]

    def _living(self, prefix: str) -> list[tuple[str, str, str]]:
        """The service, pid and address of each."""
        self.check()
        found = []
        with self._explained():
            for name in os.listdir(self.name):
                service, _, rest = name.partition("@")
                pid, _, random = rest.partition("-")
                ours = is_service_name(service) and pid.isdecimal() and len(random) == 8
                if ours and name.startswith(prefix) and (address := _read(os.path.join(self.name, name))):
                    found.append((service, pid, address))
        return found

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RegistryError(f"Cannot use the registry {self.name}: {error.strerror}.") from None


def _read(path: str) -> str | None:
    """The address in a living server's entry."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        with suppress(ValueError):
            return backend_address(os.fsdecode(os.read(fd, 4096)))
    else:
        with suppress(OSError):
            os.unlink(path)
    finally:
        os.close(fd)
    return None


def _unreachable(address: str) -> str | None:
    family, where = addresses.endpoint(address)
    try:
        with socket.socket(family) as sock:
            sock.settimeout(1)
            sock.connect(where)
    except OSError as error:
        return error.strerror or str(error)
    return None
