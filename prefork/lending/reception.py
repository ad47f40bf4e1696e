"""The master's watch on the listeners. Workers accept for themselves; the master does only when they cannot."""

import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from prefork import private
from prefork.process.listeners import Listener
from prefork.process.poller import READ
from prefork.process.reactor import Reactor

_FEW = 128
_LISTENER_INFO = struct.Struct("24xI")  # For a listener, tcpi_unacked is the length of its queue.


def _count_waiting(sock: socket.socket) -> int:
    info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LISTENER_INFO.size)
    return int(_LISTENER_INFO.unpack(info)[0])


class Reception:
    """`admit` takes over each connection that the master accepts, and the number of its listener."""

    def __init__(
        self, reactor: Reactor, listeners: list[Listener], admit: Callable[[int, int], object]
    ) -> None:
        self._knocking_since: float | None = None  # each look since then has found clients waiting
        self._reactor = reactor
        self._listeners = listeners
        self._admit = admit
        self._poller = select.poll()
        for listener in listeners:
            self._poller.register(listener.sock, select.POLLIN)

    def watch(self, on_knock: Callable[[], object]) -> None:
        for listener in self._listeners:
            self._reactor.watch(listener.sock.fileno(), READ, lambda _events: on_knock())

    def unwatch(self) -> None:
        for listener in self._listeners:
            self._reactor.unwatch(listener.sock.fileno())

    def look(self, now: float) -> float | None:
        """For how long clients have been knocking: 0 at the first look that finds any, and None if none is."""
        if not self._poller.poll(0):
            self._knocking_since = None
            return None
        if self._knocking_since is None:
            self._knocking_since = now
        return now - self._knocking_since

    def is_long(self) -> bool:
        """Whether many are waiting to be accepted; or may be, where the kernel does not say."""
        try:
            return sum(_count_waiting(each.sock) for each in self._listeners) > _FEW
        except (OSError, AttributeError):
            return True

    def accept(self, most: int) -> None:
        for index, listener in enumerate(self._listeners):
            with suppress(OSError):
                while most > 0:
                    self._admit(private.accept(listener.sock), index)
                    most -= 1

    def close(self, shut_down: bool) -> None:
        """Workers still hold copies. After `shut_down` a client is refused, and can safely retry, and not reset."""
        self.unwatch()
        for listener in self._listeners:
            if shut_down and listener.sock.family != socket.AF_UNIX:
                with suppress(OSError):
                    listener.sock.shutdown(socket.SHUT_RD)
            listener.close()
        self._listeners, self._poller = [], select.poll()
