"""The proxy as an app: it finds each request's route and backend, and starts its relay."""

from collections.abc import Iterable
from time import monotonic

from prefork.config import Settings
from prefork.http.errors import BadMessage
from prefork.http.h1.fields import FieldParser
from prefork.process.reactor import Reactor
from prefork.proxy import addresses, headers, routes
from prefork.proxy.failover import Failover
from prefork.proxy.service import Service
from prefork.server.request import Request

_SWEEP = 0.25


class Proxy:
    def __init__(self, settings: Settings, reactor: Reactor) -> None:
        targets = routes.parse(settings.route)
        round_robin = settings.balance == "round-robin"
        self._reactor = reactor
        self._parser = FieldParser()
        self._services = {
            target: Service(reactor, target, round_robin, settings.backend_timeout)
            for target in targets.values()
        }
        self._routes = routes.Routes({prefix: self._services[target] for prefix, target in targets.items()})
        self._sweep()

    def update(self, target: str, backends: Iterable[str]) -> None:
        self._services[target].update(backends)

    def serve(self, request: Request) -> None:
        head = request.head
        try:
            service = self._routes.find(head.raw_path)
        except BadMessage as error:
            return request.tell(error.status, str(error))
        if not service.members:
            return request.tell(503, "No backend is available.")
        client, scheme = request.peer.origin(head)
        host, port = request.peer.server
        own = addresses.join(host, port) if port and b"host" not in head.layout.places else "localhost"
        message = headers.request_head(head, client[0] if client else None, scheme, own)
        Failover(request, service.choose(), message, self._parser).start()

    def _sweep(self) -> None:
        for service in self._services.values():
            service.sweep(monotonic())
        self._reactor.call_later(_SWEEP, self._sweep)
