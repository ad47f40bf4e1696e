"""A route's backends as one worker knows them: their idle connections, and which are set aside."""

from collections.abc import Iterable
from time import monotonic

from prefork.log import logger
from prefork.process.reactor import Reactor
from prefork.proxy.balance import Balancer, Candidate
from prefork.proxy.upstream import Upstream

CONNECT_TIMEOUT = 2.5  # time for one lost SYN to be sent again

_FAILURES = 3  # in a row, after which a backend that accepts connections is set aside all the same
_PROBE_EVERY = 0.5
_PROBE_TIMEOUT = 5.0
_PROBE = b"OPTIONS * HTTP/1.1\r\nHost: localhost\r\nUser-Agent: prefork\r\nConnection: close\r\n\r\n"
_IDLE_LIMIT = 30.0
_LEAST_SAFE_IDLE, _MOST_SAFE_IDLE = 0.02, 1.0


class Service(Balancer["Backend"]):
    def __init__(self, reactor: Reactor, name: str, round_robin: bool, timeout: float) -> None:
        super().__init__(round_robin)
        self.reactor = reactor
        self.name = name
        self.timeout = timeout

    def update(self, addresses: Iterable[str]) -> None:
        """Requests in flight to a backend that has left run to their end."""
        known = {each.address: each for each in self.members}
        self.arrange([known.pop(each) if each in known else Backend(self, each) for each in addresses])
        for backend in known.values():
            backend.retire()

    def sweep(self, now: float) -> None:
        self.review(now)
        for backend in self.members:
            backend.sweep(now)


class Backend(Candidate):
    """It is the user of its idle connections."""

    __slots__ = ("_probe", "_probed", "address", "failures", "idle", "listed", "safe_idle", "service")

    def __init__(self, service: Service, address: str) -> None:
        super().__init__()
        self.service = service
        self.address = address
        self.listed = True
        self.failures = 0
        self.idle: list[Upstream] = []  # the most recently used comes last
        # A request that cannot be sent twice avoids a connection that is old enough to be closed under it.
        self.safe_idle = _MOST_SAFE_IDLE
        self._probe: _Probe | None = None
        self._probed = 0.0

    def retire(self) -> None:
        self.listed = False
        self.end_probe()
        self._close_idle(len(self.idle))

    def sweep(self, now: float) -> None:
        self._close_idle(sum(now - each.idle_since > _IDLE_LIMIT for each in self.idle))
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
        if self.aside or not self.listed:
            return
        if reachable and self.failures < _FAILURES:
            return logger.warning("%s failed a request: %s", self._title(), why)
        logger.warning("%s is set aside: %s", self._title(), why)
        self.aside = True
        self._probed = monotonic()
        self._close_idle(len(self.idle))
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

    # Idle connections

    def _close_idle(self, count: int) -> None:
        for upstream in self.idle[:count]:
            upstream.discard()
        del self.idle[:count]

    def note_idle_limit(self, seconds: float) -> None:
        """It has closed a connection that had been idle for this long."""
        self.safe_idle = min(max(seconds / 2, _LEAST_SAFE_IDLE), _MOST_SAFE_IDLE)

    def on_lost(self, upstream: Upstream) -> None:
        self.idle.remove(upstream)
        self.note_idle_limit(upstream.idle_for())

    def on_data(self, data: bytes) -> None:
        """Nothing was asked, so its connections cannot be trusted to be in step."""
        self.note_idle_limit(self.idle[0].idle_for())
        self._close_idle(len(self.idle))

    def on_connected(self) -> None:
        pass

    def on_flushed(self) -> None:
        pass


class _Probe:
    """A backend that could not be reached must accept a connection. One that failed requests must answer one."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.upstream = Upstream(backend.service.reactor, backend.address, self)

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
