"""Passing descriptors over Unix sockets, and the limit on how many a process may hold."""

import errno
import fcntl
import os
import resource
import socket
import sys
import termios
from array import array
from collections.abc import Iterable, Sequence

MAX_PER_MESSAGE = 250
ROOM_FOR_ONE = socket.CMSG_LEN(4)
ROOM_FOR_MANY = socket.CMSG_SPACE(4 * MAX_PER_MESSAGE)
# Without this, the app's subprocesses would inherit clients' sockets. `socket.recv_fds` drops it on 3.11.
RECEIVE_FLAGS = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
# Send again later. At ETOOMANYREFS the socket still polls writable, so "later" has to mean a timer.
TRY_LATER = frozenset({errno.EAGAIN, errno.ETOOMANYREFS, errno.ENOBUFS, errno.ENOMEM})
EXHAUSTED = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM})
_CEILING = 1 << 18


def pack(fds: Sequence[int]) -> list[tuple[int, int, "array[int]"]]:
    return [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", fds))] if fds else []


def pack_one(fd: int) -> list[tuple[int, int, bytes]]:
    return [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fd.to_bytes(4, sys.byteorder))]


def unpack(ancillary: Iterable[tuple[int, int, bytes]]) -> list[int]:
    """The descriptors that came with a message. A receiver at its limit gets only the first few, or none."""
    fds = [fd for _, _, data in ancillary for fd in array("i", data)]
    if not RECEIVE_FLAGS:
        for fd in fds:
            os.set_inheritable(fd, False)
    return fds


def discard_one(sock: socket.socket) -> None:
    """Take a one-byte message, if there is one, and close the descriptor that came with it."""
    try:
        if sys.platform == "linux":
            sock.recv(1)  # With no room for the descriptor, Linux closes it. macOS would leak it.
        else:
            close_all(unpack(sock.recvmsg(1, ROOM_FOR_ONE, RECEIVE_FLAGS)[1]))
    except BlockingIOError:
        pass


def socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(False)
    return pair


def wrap(fd: int) -> socket.socket:
    sock = socket.socket(fileno=fd)
    sock.setblocking(False)
    return sock


def unread_bytes(fd: int) -> int:
    return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)


def raise_limit() -> int:
    """Raise the soft limit on open descriptors as far as is useful, and return how many may be used."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _CEILING if hard == resource.RLIM_INFINITY else min(hard, _CEILING)
    while soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            break
        except (OSError, ValueError):  # macOS has a ceiling that its hard limit does not show.
            wanted = max(wanted // 2, soft)
    return wanted
