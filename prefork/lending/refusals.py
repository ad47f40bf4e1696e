"""Requests that never reach the app. Each is counted by its cause, and one that could have changed something is logged.

Nothing here parses HTTP: a look at the first bytes, which stay in the socket, is enough.
"""

import re
import select
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from prefork.log import logger
from prefork.process.poller import BROKEN, PEER_CLOSED

# Some clients close their sending side after the request and then read. Before this, none is taken to have left.
LEAST_WAIT = 0.02

_REQUEST = re.compile(rb"\s*([!-~]+) ([^\s?]{0,200})").match
_PEEK = 65536


class Cause(IntEnum):
    """In lower case, each is a label in the metrics."""

    QUEUE_FULL = 0
    QUEUE_TIMEOUT = 1
    OVERLOADED = 2
    CLIENT_LEFT = 3
    TIMEOUT = 4  # The app hung.
    SPILL = 5
    STOPPED = 6

    @property
    def detail(self) -> str:
        """For the client."""
        return _WORDS[self][0]

    @property
    def reason(self) -> str:
        """For the log."""
        return _WORDS[self][1]


_OVERLOADED = "The server is overloaded."
_WORDS = {
    Cause.QUEUE_FULL: (_OVERLOADED, "the queue was full (--max-queue)"),
    Cause.QUEUE_TIMEOUT: (_OVERLOADED, "no worker was free in time (--queue-timeout)"),
    Cause.OVERLOADED: (_OVERLOADED, "the server is overloaded, and no worker would have been free in time"),
    Cause.CLIENT_LEFT: ("The client closed its connection while it waited.", "the client had left"),
    Cause.TIMEOUT: ("The request took too long.", "the app was stuck (--timeout)"),
    Cause.SPILL: ("There is no room for the request body.", "there was no room for the body (--max-spill)"),
    Cause.STOPPED: ("The server is stopping.", "the server stopped before a worker was free"),
}


@contextmanager
def borrowed(fd: int) -> Iterator[socket.SocketType]:
    """A socket object for a descriptor that stays open afterwards."""
    sock = socket.SocketType(fileno=fd)
    try:
        sock.setblocking(False)
        yield sock
    finally:
        sock.detach()


def peek(fd: int, size: int = _PEEK) -> bytes | None:
    """Empty if the client has gone, and None if it is merely silent."""
    with borrowed(fd) as sock:
        try:
            return sock.recv(size, socket.MSG_PEEK)
        except BlockingIOError:
            return None
        except OSError:
            return b""


def only_reads(data: bytes) -> bool:
    """It is one GET or HEAD at most, which nobody will miss."""
    return not data or (data.startswith((b"GET ", b"HEAD ")) and not data.partition(b"\r\n\r\n")[2])


def departed(fds: Iterable[int]) -> dict[int, bool]:
    """Those whose clients have closed their side, and whether each has also reset the connection."""
    poller = select.poll()
    for fd in fds:
        poller.register(fd, PEER_CLOSED)
    return {fd: bool(events & BROKEN) for fd, events in poller.poll(0)}


def is_abandoned(fd: int) -> bool:
    """Nobody is waiting for the answer, and it is right to skip the request."""
    gone = departed([fd])
    return fd in gone and (gone[fd] or only_reads(peek(fd) or b""))


def log_unread(fd: int, cause: Cause) -> bool:
    """Call this before refusing what is waiting on `fd`. False if no request is."""
    data = peek(fd) or b""
    if not only_reads(data) and (request := _REQUEST(data)):
        method, path = (each.decode("latin-1") for each in request.groups())
        logger.warning("Refused %s %s without running it: %s.", method, path, cause.reason)
    return bool(data)
