"""One connection to a backend. It tells its `user` what happens, and never from inside one of the user's calls."""

import errno
import fcntl
import os
import socket
import sys
import termios
from time import monotonic
from typing import Protocol

from prefork.net.stream import Stream
from prefork.process.poller import READ, WRITE
from prefork.process.reactor import Reactor
from prefork.proxy import addresses

_READ_SIZE = 120 << 10
_KEEPALIVE_AFTER = 60  # seconds; this is how a quiet stream learns that its backend's host has gone


class User(Protocol):
    def on_connected(self) -> None: ...

    def on_data(self, data: bytes) -> None: ...

    def on_flushed(self) -> None: ...

    def on_lost(self, upstream: "Upstream") -> None:
        """The connection failed or ended, and all that came on it has been delivered."""


class Upstream(Stream):
    __slots__ = ("connected", "error", "idle_since", "reached", "unreceived", "user")

    def __init__(self, reactor: Reactor, sock: socket.SocketType, user: User) -> None:
        """Call `dial` next, or `begin` if the socket is connected already."""
        super().__init__(reactor, sock)
        self.user: User | None = user
        self.reached = False  # it was accepted, though a TLS handshake may have failed since
        self.connected = False
        self.idle_since = 0.0  # when it last went into the pool; 0 if it never has
        self.error = ""  # why it was lost; empty if the backend closed it in good order
        self.unreceived = 0  # bytes that had not reached the backend when it did so
        sock.setblocking(False)

    def dial(self, where: addresses.Endpoint) -> None:
        try:
            if self.sock.family != socket.AF_UNIX:
                _tune(self.sock)
            self.sock.connect(where)
        except OSError as error:
            if error.errno != errno.EINPROGRESS:
                return self.close()
        self.reactor.watch(self.fd, WRITE, self._on_connect)

    def begin(self) -> None:
        self.connected = True
        self.rewatch()

    def _on_connect(self, _events: int) -> None:
        if not self.poll(WRITE):
            return  # The event belongs to an earlier holder of this number.
        if code := self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.error = os.strerror(code)
            self.close()
        elif self.user:
            self.reached = True
            self.begin()
            if self.connected:
                self.user.on_connected()

    def on_event(self, events: int) -> None:
        if events != READ and not self.handle_other(events):
            return
        try:
            data = self.sock.recv(_READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            return self.close()
        if data:
            self.deliver(data)
        else:
            self.detach()
            self._finish()

    def deliver(self, data: bytes) -> None:
        self.user.on_data(data)  # type: ignore[union-attr]  # It has a user for as long as it is watched.

    def on_flushed(self) -> None:
        if self.user and self.connected:
            self.user.on_flushed()

    def close(self) -> None:
        """It has broken, perhaps under `send`."""
        if not self.closed:
            # A reset is reported only once. EPIPE means that an orderly close came before it.
            error = sys.exception()
            if isinstance(error, OSError) and not (self.connected and error.errno == errno.EPIPE):
                self.error = self.error or error.strerror or str(error)
            self.detach()
            self.reactor.call_soon(self._finish)

    def discard(self) -> None:
        """The user has no more use for it."""
        self.user = None
        if not self.closed:
            self.detach()
        self.sock.close()

    def idle_for(self) -> float:
        return monotonic() - self.idle_since

    @property
    def left_unread(self) -> bool:
        """The other end of a Unix socket was closed with bytes in it, which is the only thing that resets one."""
        return self.sock.family == socket.AF_UNIX and self.error == os.strerror(errno.ECONNRESET)

    def _finish(self) -> None:
        # A backend that refuses an upload resets the connection, but its answer can still be read.
        while self.user and self.connected and (data := self._read_rest()):
            self.deliver(data)
        if user := self.user:
            self.unreceived = self.count_unreceived()
            self.discard()
            user.on_lost(self)

    def count_unreceived(self) -> int:
        if self.error or self.sock.family == socket.AF_UNIX or sys.platform != "linux":
            return 0
        return int.from_bytes(fcntl.ioctl(self.fd, termios.TIOCOUTQ, bytes(4)), sys.byteorder)

    def _read_rest(self) -> bytes:
        try:
            return self.sock.recv(_READ_SIZE)
        except OSError as error:
            self.error = self.error or error.strerror or str(error)
            return b""


def _tune(sock: socket.SocketType) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_AFTER)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _KEEPALIVE_AFTER // 6)
