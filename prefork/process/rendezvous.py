"""How a command finds a server, with no file of the user's to name.

A master listens on an abstract Unix socket, which vanishes with it. The name says which directories the server
belongs to, and the kernel lists every such name. Anyone may connect to an abstract socket or take a name like it,
so each end asks the kernel who the other is. The random part keeps anyone from taking a master's name first.

Where there is no such list, the socket is a file of the same name, in a directory that only its user may enter.
"""

import os
import re
import socket
import stat
import struct
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from prefork.errors import PreforkError

_TABLE = "/proc/self/net/unix"
_NAME = r"(?P<pid>\d+)[/-]\w+[/-](?P<kind>default|spare)[/-](?P<marks>[\w.]+)$"
_LISTED = re.compile(rf" @(prefork/{_NAME})", re.MULTILINE)
_CREDENTIALS = struct.Struct("iII")


class Entry(NamedTuple):
    address: str
    pid: int  # as the server says it; `peer` has the kernel's word
    spare: bool  # the server also has a socket that its user named
    marks: list[str]

    def belongs_to(self, directory: str) -> bool:
        return not _marks([directory]).isdisjoint(self.marks)


def new_address(directories: Iterable[str], spare: bool) -> str | None:
    """None if there is no safe place for one."""
    kind, marks = "spare" if spare else "default", ".".join(sorted(_marks(directories)))
    parts = (str(os.getpid()), os.urandom(8).hex(), kind, marks)
    if _has_table():
        return "\0prefork/" + "/".join(parts)
    with suppress(OSError):
        os.mkdir(_home(), 0o700)
    return os.path.join(_home(), "-".join(parts)) if _is_private(_home()) else None


def _has_table() -> bool:
    return sys.platform == "linux" and hasattr(socket, "SO_PEERCRED") and os.path.exists(_TABLE)


def _home() -> str:
    """Not under TMPDIR: on macOS that is so long that a socket's path would not fit its 104 bytes."""
    return f"/tmp/prefork-{os.geteuid()}"


def _is_private(directory: str) -> bool:
    try:
        found = os.lstat(directory)
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077


def _marks(directories: Iterable[str]) -> set[str]:
    """A directory goes by two names: the typed one outlasts a switch of releases, and the real one needs no shell."""
    names = (spell(each) for each in directories for spell in (os.path.normpath, os.path.realpath))
    return {f"{zlib.crc32(os.fsencode(name)):08x}" for name in names}


def entries() -> list[Entry]:
    found = _listed_names() if _has_table() else _files()
    return [
        Entry(address, int(name["pid"]), name["kind"] == "spare", name["marks"].split("."))
        for address, name in found.items()
    ]


def _listed_names() -> dict[str, re.Match[str]]:
    with open(_TABLE, encoding="latin-1") as table:
        return {"\0" + name[1]: name for name in _LISTED.finditer(table.read())}  # Connections repeat a name.


def _files() -> dict[str, re.Match[str]]:
    """A master that was killed has left its file behind, and that is removed here."""
    found = {}
    for file in os.scandir(_home()) if _is_private(_home()) else ():
        if name := re.match(_NAME, file.name):
            try:
                os.kill(int(name["pid"]), 0)
                found[file.path] = name
            except OSError:
                with suppress(OSError):
                    os.unlink(file.path)
    return found


def peer(sock: socket.socket) -> tuple[int, int]:
    """The other end's pid and uid. Without abstract sockets there is only a file, whose mode has admitted it."""
    if not hasattr(socket, "SO_PEERCRED"):
        with suppress(OSError):
            if name := re.match(_NAME, os.path.basename(sock.getpeername())):
                return int(name["pid"]), os.geteuid()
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
