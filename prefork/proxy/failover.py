"""A relay to one of several backends, which keeps time and tells the service how each has done.

When a backend fails, the request goes to another

    always              if none of it arrived: no connection was made, or the backend had closed it first
    if idempotent       if it may have arrived, and its body was small enough to keep
    never               once the answer has begun
"""

from operator import attrgetter

from prefork.http.h1.fields import FieldParser
from prefork.http.head import Head
from prefork.process.backend_board import SECONDS
from prefork.proxy.backend import REFUSALS, Ailment, Backend
from prefork.proxy.balance import FADING
from prefork.proxy.relay import DETAILS, IDEMPOTENT, Relay
from prefork.proxy.service import Service
from prefork.proxy.upstream import Upstream
from prefork.server.request import Request

CONNECT_TIMEOUT = 2.5  # time for one lost SYN to be sent again

_WEIGHT = attrgetter("weight")
_MOST_FAILURES = 3  # so that a request that kills backends cannot kill them all


class Failover(Relay):
    pool: Backend
    batches = True
    loyal = False  # it leaves its backend only if that is at fault

    _tried: tuple[Backend, ...] = ()
    _failures = 0
    _verdict = 503  # the client's answer, if no backend is left to try
    _moved = 0
    _served_by: dict[Head, str] | None = None

    def report_to(self, served_by: dict[Head, str]) -> None:
        self._served_by = served_by
        served_by[self.head] = self.pool.address

    def on_answer(self, status: int, now: float) -> None:
        backend, took = self.pool, now - self.since
        counts = backend.counts
        counts[status] += 1
        counts[SECONDS] += took
        if status < 500:  # Failing quickly is no merit.
            backend.pace += (took - backend.pace) * FADING if backend.pace else took
            if took > backend.service.slow or backend.strikes:
                backend.service.judge(backend, took, now)
        if backend.failures or backend.refusals or backend.aside or status in REFUSALS:
            was_refusing = backend.ailment is Ailment.REFUSING
            backend.note_answer(status)
            if was_refusing and backend.refusals and self._can_repeat() and backend.service.has_well_member():
                self._retry()  # A client should not pay for a trial.

    def _can_repeat(self) -> bool:
        return self.head.method in IDEMPOTENT and self.message is not None and not self._tried

    def on_failure(self, why: str) -> None:
        self.pool.note_failure(why, reachable=True)

    def on_unanswered(self, upstream: Upstream, why: str, arrived: bool) -> None:
        if not upstream.connected:
            self.pool.note_failure(why, reachable=False)
            if upstream.reached:
                self._verdict = 502
            self._retry()
        elif not upstream.idle_since or self._unread:
            self._fail(502, why, arrived)
        elif not arrived or self.head.method in IDEMPOTENT:
            # A backend may close an idle connection at any moment, so this is not held against it.
            self.pool.note_idle_limit(upstream.idle_for())
            self._retry(last_resort=self.pool)
        else:
            self._give_up(why)

    def on_sweep(self, now: float) -> None:
        upstream = self.upstream
        assert upstream
        if upstream.moved != self._moved:
            self._moved, self.since = upstream.moved, now
        silence, timeout = now - self.since, self.pool.service.timeout
        super().on_sweep(now)
        if self.upstream is None:
            pass
        elif not upstream.connected:
            if silence > min(timeout, CONNECT_TIMEOUT):
                self.pool.note_failure("It does not accept connections.", reachable=False)
                self._verdict = 504
                self._retry()
        elif silence <= timeout or not upstream.reading or (self.more and not upstream.backlog):
            pass  # If anyone is late, it is the client.
        elif not self._reply:
            self._fail(504, f"It was silent for {timeout:g}s (--backend-timeout).")
        elif self._left:
            self._give_up(f"Its answer stalled for {timeout:g}s (--backend-timeout).")

    def _fail(self, status: int, why: str, arrived: bool = True) -> None:
        self.on_failure(why)
        self._verdict = status
        self._failures += 2 if status == 504 else 1
        if self._failures >= _MOST_FAILURES or (arrived and self.head.method not in IDEMPOTENT):
            self.message = None
        self._retry()

    def _retry(self, last_resort: Backend | None = None) -> None:
        """On a new connection, as the backend's others may be as stale as the last."""
        tried = (*self._tried, self.pool)
        backend = last_resort if last_resort and self.loyal else self._choose_another(tried) or last_resort
        if not last_resort:
            self._tried = tried
        self._end()
        if backend is None or self.message is None:
            status = 502 if last_resort else self._verdict
            return self.request.fail(status, DETAILS[status])
        self.pool, self._moved = backend, 0
        if self._served_by is not None:
            self.report_to(self._served_by)
        self.start(fresh=True)

    def _choose_another(self, tried: tuple[Backend, ...]) -> Backend | None:
        return self.pool.service.choose_another(tried)


class StickyFailover(Failover):
    """It goes to the visitor's own backend if that is usable. Whichever answers becomes the visitor's own."""

    loyal = True

    def __init__(self, request: Request, service: Service, head: bytes, parser: FieldParser) -> None:
        assert service.sticky
        client, self._scheme = request.peer.origin(request.head)
        self._service, self._sticky = service, service.sticky
        self._client = client[0] if client else None
        self._own = self._sticky.find(request.head, self._client, service.places, _WEIGHT)
        super().__init__(request, self._own or service.choose(), head, parser)

    def on_answer(self, status: int, now: float) -> None:
        self.added = b"" if self.pool is self._own else self._sticky.claim(self.pool.label, self._scheme)
        super().on_answer(status, now)

    def _choose_another(self, tried: tuple[Backend, ...]) -> Backend | None:
        next_best = self._sticky.find(self.head, self._client, self._service.places_but(tried), _WEIGHT)
        return next_best or super()._choose_another(tried)
