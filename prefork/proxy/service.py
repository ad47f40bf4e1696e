"""A route's backends as one worker knows them: their idle connections, and which are set aside."""

import socket
from collections.abc import Iterable
from time import monotonic

from prefork.log import logger
from prefork.process.reactor import Reactor
from prefork.proxy import addresses
from prefork.proxy.balance import Balancer, Candidate
from prefork.proxy.pool import Pool
from prefork.proxy.upstream import Upstream, User

CONNECT_TIMEOUT = 2.5  # time for one lost SYN to be sent again

_FAILURES = 3  # in a row, after which a backend that accepts connections is set aside all the same
_PROBE_EVERY = 0.5
_PROBE_TIMEOUT = 5.0
_PROBE = b"OPTIONS * HTTP/1.1\r\nHost: localhost\r\nUser-Agent: prefork\r\nConnection: close\r\n\r\n"


class Service(Balancer["Backend"]):
    def __init__(self, reactor: Reactor, name: str, round_robin: bool, timeout: float) -> None:
        super().__init__(round_robin)
        self.reactor = reactor
        self.name = name
        self.timeout = timeout

    def update(self, listed: Iterable[str]) -> None:
        """Requests in flight to a backend that has left run to their end."""
        known = {each.address: each for each in self.members}
        self.arrange([known.pop(each) if each in known else Backend(self, each) for each in listed])
        for backend in known.values():
            backend.retire()

    def sweep(self, now: float) -> None:
        self.review(now)
        for backend in self.members:
            backend.sweep(now)


class Backend(Pool, Candidate):
    """One address of a service, and whether it is well."""

    def __init__(self, service: Service, address: str) -> None:
        Pool.__init__(self, service.reactor)
        Candidate.__init__(self)
        self.service = service
        self.address = address
        self.failures = 0
        self._probe: _Probe | None = None
        self._probed = 0.0

    def connect(self, user: User) -> Upstream:
        family, where = addresses.endpoint(self.address)
        upstream = Upstream(self.reactor, socket.SocketType(family, socket.SOCK_STREAM), user)
        upstream.dial(where)
        return upstream

    def retire(self) -> None:
        super().retire()
        self.end_probe()

    def sweep(self, now: float) -> None:
        super().sweep(now)
        if self.aside and now - self._probed >= (_PROBE_TIMEOUT if self._probe else _PROBE_EVERY):
            self.end_probe()
            self._probed = now
            try:
                self._probe = _Probe(self)
            except OSError:
                pass  # There is no descriptor to spare; a later sweep tries again.

    # Health

    def note_failure(self, why: str, reachable: bool) -> None:
        """One that cannot be reached is set aside at once. Any other may only have met a bad request."""
        self.failures = self.failures + 1 if reachable else 0
        if self.aside or self.retired:
            return
        if reachable and self.failures < _FAILURES:
            return logger.warning("%s failed a request: %s", self._title(), why)
        logger.warning("%s is set aside: %s", self._title(), why)
        self.aside = True
        self._probed = monotonic()
        self.close_idle(len(self.idle))
        self.service.arrange(self.service.members)

    def note_success(self) -> None:
        self.failures = 0
        self.end_probe()
        if self.aside:
            logger.info("%s is back.", self._title())
            self.aside = False
            self.service.arrange(self.service.members)

    def _title(self) -> str:
        name = self.service.name
        return f"Backend {self.address}" if ":" in name else f"Backend {self.address} of {name}"

    def end_probe(self) -> None:
        if self._probe:
            self._probe.upstream.discard()
            self._probe = None


class _Probe:
    """A backend that could not be reached must accept a connection. One that failed requests must answer one."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.upstream = backend.connect(self)

    def on_connected(self) -> None:
        if self._backend.failures:
            self.upstream.send(_PROBE)
        else:
            self._backend.note_success()

    def on_data(self, data: bytes) -> None:
        if data.startswith(b"HTTP/1."):
            self._backend.note_success()
        else:
            self._backend.end_probe()

    def on_lost(self, upstream: Upstream) -> None:
        self._backend.end_probe()

    def on_flushed(self) -> None:
        pass
