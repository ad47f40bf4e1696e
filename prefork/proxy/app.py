"""The proxy as an app: it finds each request's route and backend, and starts its relay."""

from collections.abc import Iterable
from time import monotonic

from prefork.http.errors import BadMessage
from prefork.http.head import CHUNKED, Head
from prefork.proxy import addresses, headers, routes
from prefork.proxy.relay import IDEMPOTENT, Relay
from prefork.proxy.service import Service
from prefork.server.connection import Connection
from prefork.server.lane import Lane
from prefork.server.origin import origin

_SWEEP = 0.25


class Proxy:
    def __init__(self, lane: Lane) -> None:
        settings = lane.settings
        targets = routes.parse(settings.route)
        round_robin = settings.balance == "round-robin"
        self._reactor = lane.reactor
        self._services = {
            target: Service(lane.reactor, target, round_robin, settings.backend_timeout)
            for target in targets.values()
        }
        self._routes = routes.Routes({prefix: self._services[target] for prefix, target in targets.items()})
        self._sweep()

    def update(self, target: str, backends: Iterable[str]) -> None:
        self._services[target].update(backends)

    def serve(self, conn: Connection, head: Head, body: bytes, more: bool) -> None:
        try:
            service, request = head.memo or self._prepare(conn, head)
        except BadMessage as error:
            return conn.tell(error.status, str(error))
        if not service.members:
            return conn.tell(503, "No backend is available.")
        if head.fields.length:
            request += headers.as_chunk(body, more) if head.fields.length == CHUNKED else body
        backend = service.choose()
        relay = Relay(conn, head, backend, request)
        relay.more = more
        if not backend.idle:
            return relay.connect()
        upstream = backend.idle.pop()
        if upstream.closed or (head.method not in IDEMPOTENT and upstream.idle_for() > backend.safe_idle):
            upstream.discard()
            return relay.connect()
        relay.upstream, upstream.user = upstream, relay
        relay.send(request)

    def _prepare(self, conn: Connection, head: Head) -> tuple[Service, bytes]:
        service, fields = self._routes.find(head.raw_path), head.fields
        if fields.memo is None:
            client, scheme = origin(conn, fields)
            host, port = conn.lane.site.addresses[conn.listener]
            own = addresses.join(host, port) if port else "localhost"
            fields.memo = headers.request_fields(fields, client and client[0], scheme, own)
        prepared = head.memo = (service, headers.request_head(head, fields.memo))
        return prepared

    def _sweep(self) -> None:
        headers.replies.clear()
        for service in self._services.values():
            service.sweep(monotonic())
        self._reactor.call_later(_SWEEP, self._sweep)
