"""The connections to one backend: how a new one is made, and those that are idle."""

import socket
from collections.abc import Callable

from prefork.process.reactor import Reactor
from prefork.proxy.upstream import Upstream, User

_IDLE_LIMIT = 30.0
_LEAST_SAFE_IDLE, _MOST_SAFE_IDLE = 0.02, 1.0


class Pool:
    """It is the user of its idle connections. Whoever makes one calls `sweep` a few times a second."""

    def __init__(self, reactor: Reactor) -> None:
        self.reactor = reactor
        self.load = 0  # requests in flight
        self.retired = False
        self.idle: list[Upstream] = []  # the most recently used comes last
        # A request that cannot be sent twice avoids a connection that is old enough to be closed under it.
        self.safe_idle = _MOST_SAFE_IDLE

    def connect(self, user: User) -> Upstream:
        """A new connection, which may be `connected` already. Raises OSError only for want of a socket."""
        raise NotImplementedError

    def retire(self) -> None:
        """Keep no connection from now on. Requests in flight run to their end."""
        self.retired = True
        self.close_idle(len(self.idle))

    def sweep(self, now: float) -> None:
        self.close_idle(sum(now - each.idle_since > _IDLE_LIMIT for each in self.idle))

    def close_idle(self, count: int) -> None:
        for upstream in self.idle[:count]:
            upstream.discard()
        del self.idle[:count]

    def note_idle_limit(self, seconds: float) -> None:
        """The backend has closed a connection that had been idle for this long."""
        self.safe_idle = min(max(seconds / 2, _LEAST_SAFE_IDLE), _MOST_SAFE_IDLE)

    def on_lost(self, upstream: Upstream) -> None:
        self.idle.remove(upstream)
        self.note_idle_limit(upstream.idle_for())

    def on_data(self, data: bytes) -> None:
        """Nothing was asked, so its connections cannot be trusted to be in step."""
        self.note_idle_limit(self.idle[0].idle_for())
        self.close_idle(len(self.idle))

    def on_connected(self) -> None:
        pass

    def on_flushed(self) -> None:
        pass


class PairPool(Pool):
    """Its connections come ready-made from `supply`, which may raise OSError: each is one end of a socket pair."""

    def __init__(self, reactor: Reactor, supply: Callable[[], socket.SocketType]) -> None:
        super().__init__(reactor)
        self._supply = supply

    def connect(self, user: User) -> Upstream:
        upstream = Upstream(self.reactor, self._supply(), user)
        upstream.begin()
        return upstream
