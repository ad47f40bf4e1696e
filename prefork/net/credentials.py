"""The TLS files as they were at one moment, in a form that the master can hold and pass on without reading them.

The master can open what --user cannot, and outlives the fronts. So it keeps the last set that was found good, and
a front that starts later gets that set, whatever has happened to the files since.
"""

import os
import sys
from typing import NamedTuple

from prefork.config import Settings
from prefork.errors import PreforkError
from prefork.process import system

_LARGEST = 8 << 20
_FLAGS = {"certificate": "--certfile", "key": "--keyfile", "authority": "--client-ca"}


class Part(NamedTuple):
    """One file. A key follows its certificate."""

    role: str  # certificate, key or authority
    name: str  # as the user typed it
    size: int = 0


class Credentials(NamedTuple):
    """`fd` is a file with no name, which holds the parts end to end. Whoever has one must close it."""

    fd: int
    parts: list[Part]

    def read(self) -> list[tuple[Part, bytes]]:
        contents, offset = [], 0
        for part in self.parts:
            contents.append((part, os.pread(self.fd, part.size, offset)))
            offset += part.size
        return contents


def _parts(settings: Settings) -> list[Part]:
    parts = []
    for certificate, key in zip(settings.certfile, settings.keyfile or settings.certfile, strict=True):
        parts += [Part("certificate", certificate), Part("key", key)]
    return [*parts, Part("authority", settings.client_ca)] if settings.client_ca else parts


def fingerprint(settings: Settings, directory: str) -> list[object]:
    """Something that changes whenever one of the files does, or the symlink to it."""
    marks: list[object] = []
    for part in _parts(settings):
        try:
            facts = os.stat(os.path.join(directory, part.name))
            marks.append((part, facts.st_dev, facts.st_ino, facts.st_size, facts.st_ctime_ns))
        except OSError as error:
            marks.append((part, error.errno))
    return marks


def gather(settings: Settings, directory: str) -> Credentials:
    """Raises PreforkError."""
    fd, parts = system.anonymous_file("credentials"), []
    for part in _parts(settings):
        try:
            parts.append(part._replace(size=_append(os.path.join(directory, part.name), fd)))
        except OSError as error:
            os.close(fd)
            raise PreforkError(f"Cannot read {part.name}: {error.strerror} ({_FLAGS[part.role]}).") from None
    return Credentials(fd, parts)


def _append(path: str, fd: int) -> int:
    """Where the kernel can copy it, no key is left in the memory of a master, which may be the user's program."""
    with open(path, "rb", buffering=0) as file:
        if sys.platform == "linux":
            return os.sendfile(fd, file.fileno(), 0, _LARGEST)
        return os.write(fd, file.read(_LARGEST))
