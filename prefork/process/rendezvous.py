"""How a command finds a server, with nothing written to disk.

A master listens on an abstract Unix socket, which vanishes with it. The name says which directories the server
belongs to, and the kernel lists every such name. Anyone may connect to an abstract socket or take a name like it,
so each end asks the kernel who the other is. The random part keeps anyone from taking a master's name first.
"""

import os
import re
import socket
import struct
import sys
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from prefork.errors import PreforkError

AVAILABLE = sys.platform == "linux"

_LISTED = re.compile(rb" @(prefork/(\d+)/\w+/(default|spare)/([\w.]+))$", re.MULTILINE)
_CREDENTIALS = struct.Struct("iII")


class Entry(NamedTuple):
    address: str
    pid: int  # as the server says it; `peer` has the kernel's word
    spare: bool  # the server also has a socket that its user named
    marks: list[str]

    def belongs_to(self, directory: str) -> bool:
        return not _marks([directory]).isdisjoint(self.marks)


def new_address(directories: Iterable[str], spare: bool) -> str:
    kind, marks = "spare" if spare else "default", ".".join(sorted(_marks(directories)))
    return f"\0prefork/{os.getpid()}/{os.urandom(8).hex()}/{kind}/{marks}"


def _marks(directories: Iterable[str]) -> set[str]:
    """A directory goes by two names: the typed one outlasts a switch of releases, and the real one needs no shell."""
    names = (spell(each) for each in directories for spell in (os.path.normpath, os.path.realpath))
    return {f"{zlib.crc32(os.fsencode(name)):08x}" for name in names}


def entries() -> list[Entry]:
    try:
        with open("/proc/self/net/unix", "rb") as table:
            rows = {match[1]: match for match in _LISTED.finditer(table.read())}  # Connections repeat a name.
    except OSError:
        return []
    return [
        Entry("\0" + name.decode(), int(row[2]), row[3] == b"spare", row[4].decode().split("."))
        for name, row in rows.items()
    ]


def peer(sock: socket.socket) -> tuple[int, int]:
    """The other end's pid and uid. Without abstract sockets there is only a file, whose mode has admitted it."""
    if sys.platform != "linux":
        return 0, os.geteuid()
    pid, uid, _ = _CREDENTIALS.unpack(
        sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )
    return pid, uid


def typed_directory() -> str:
    """The working directory as the shell spells it, symlinks and all."""
    typed = os.environ.get("PWD", "")
    try:
        directory = os.getcwd()
    except FileNotFoundError:  # The shell is still in a release that has been deleted.
        if not os.path.isabs(typed):
            raise PreforkError("The working directory has been deleted. Change to another.") from None
        return typed
    return typed if os.path.isabs(typed) and os.path.realpath(typed) == directory else directory
