"""A relay to one of several backends, which keeps time and tells the service how each has done.

When a backend fails, the request goes to another

    always              if none of it arrived: no connection was made, or the backend had closed it first
    if idempotent       if it may have arrived, and its body was small enough to keep
    never               once the answer has begun
"""

from prefork.proxy.balance import FADING
from prefork.proxy.relay import DETAILS, IDEMPOTENT, Relay
from prefork.proxy.service import CONNECT_TIMEOUT, Backend
from prefork.proxy.upstream import Upstream

_MOST_FAILURES = 3  # so that a request that kills backends cannot kill them all


class Failover(Relay):
    pool: Backend

    _tried: tuple[Backend, ...] = ()
    _failures = 0
    _verdict = 503  # the client's answer, if no backend is left to try
    _moved = 0

    def on_answer(self, status: int, now: float) -> None:
        backend = self.pool
        if status < 500:  # Failing quickly is no merit.
            took = now - self.since
            backend.pace += (took - backend.pace) * FADING if backend.pace else took
            if took > backend.service.slow or backend.strikes:
                backend.service.judge(backend, took, now)
        if backend.failures or backend.aside:
            backend.note_success()

    def on_failure(self, why: str) -> None:
        self.pool.note_failure(why, reachable=True)

    def on_unanswered(self, upstream: Upstream, why: str, arrived: bool) -> None:
        if not upstream.connected:
            self.pool.note_failure(why, reachable=False)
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
        backend = self.pool.service.choose_another((*self._tried, self.pool)) or last_resort
        if not last_resort:
            self._tried += (self.pool,)
        self._end()
        if backend is None or self.message is None:
            status = 502 if last_resort else self._verdict
            return self.request.fail(status, DETAILS[status])
        self.pool, self._moved = backend, 0
        self.start(fresh=True)
