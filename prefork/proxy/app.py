"""The proxy as an app: it finds each request's route and backend, and starts its relay."""

from collections.abc import Mapping, Sequence
from time import monotonic

from prefork.config import Settings
from prefork.config.routes import Target
from prefork.http.errors import BadMessage
from prefork.http.h1.fields import FieldParser
from prefork.http.head import Head
from prefork.process.backend_board import BackendBoard
from prefork.process.reactor import Reactor
from prefork.proxy import addresses, hops, routes
from prefork.proxy.failover import Failover, StickyFailover
from prefork.proxy.headers import Inward, claims_origin
from prefork.proxy.service import Service
from prefork.server.request import Request

_SWEEP = 0.25
_LAST_LINES = {
    scheme: {
        version: f"\r\nX-Forwarded-Proto: {scheme}\r\nVia: {version} prefork\r\n\r\n".encode()
        for version in ("1.0", "1.1", "2")
    }
    for scheme in ("http", "https")
}
_inward_lines = Inward(lambda name: claims_origin(name) or name == b"max-forwards").lines


class Proxy:
    """`served_by`, if given, is told each request's backend, and whoever gave it takes the entries out."""

    def __init__(
        self,
        settings: Settings,
        reactor: Reactor,
        board: BackendBoard | None = None,
        served_by: dict[Head, str] | None = None,
    ) -> None:
        self._reactor = reactor
        self._parser = FieldParser()
        self._served_by = served_by
        self._services: dict[Target, Service] = {}
        board = board or BackendBoard()
        ways: dict[tuple[str, str], tuple[Service, bytes]] = {}  # with the prefix to take off, as it is sent
        for host, prefix, strip, target in routes.parse(settings.route):
            if target not in self._services:
                self._services[target] = Service(reactor, target, settings, board)
            if settings.sticky:
                self._services[target].stick(settings.sticky, host + prefix)
            ways[host, prefix] = (self._services[target], routes.as_sent(prefix) if strip else b"")
        self._routes = routes.Routes(ways)
        self._sweep()

    def update(self, target: str, found: Mapping[str, Sequence[str]]) -> None:
        """`found` has the numeric addresses behind each one that the target lists."""
        for service in self._services.values():
            if service.target.name == target:
                service.update(found)

    def serve(self, request: Request) -> None:
        head = request.head
        places, target, extra = head.layout.places, head.target, b""
        if b"via" in places or b"max-forwards" in places:
            if (counted := hops.count_hop(request)) is None:
                return
            extra = counted
        host = head.values[places[b"host"]] if b"host" in places else _own_host(request)
        try:
            service, stripped = self._routes.find(host, head.raw_path)
        except BadMessage as error:
            return request.tell(error.status, str(error))
        if not service.members:
            return request.tell(503, "No backend is available.")
        if stripped:
            target = b"/" + target[len(stripped) :].removeprefix(b"/")
            extra += b"X-Forwarded-Prefix: %b\r\n" % stripped
        client, scheme = request.peer.origin(head)
        message = b"".join((
            head.method.encode(), b" ", target, b" HTTP/1.1\r\n", _inward_lines(head, host), extra,
            f"X-Forwarded-For: {client[0]}\r\n".encode() if client else b"",
            b"X-Forwarded-Host: ", host, _LAST_LINES[scheme][head.version],
        ))  # fmt: skip
        if service.sticky:
            relay: Failover = StickyFailover(request, service, message, self._parser)
        else:
            relay = Failover(request, service.choose(), message, self._parser)
        if self._served_by is not None:
            relay.report_to(self._served_by)
        relay.start()

    def _sweep(self) -> None:
        for service in self._services.values():
            service.sweep(monotonic())
        self._reactor.call_later(_SWEEP, self._sweep)


def _own_host(request: Request) -> bytes:
    """For an HTTP/1.0 request, which need not name one."""
    host, port = request.peer.server
    return addresses.join(host, port).encode() if port else b"localhost"
