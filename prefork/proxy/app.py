"""The proxy as an app: it finds each request's route and backend, and starts its relay."""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import NamedTuple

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
_HEAD = (
    b"%b %b HTTP/1.1\r\n%bX-Forwarded-For: %b\r\nX-Forwarded-Proto: %b\r\nX-Forwarded-Host: %b\r\n"
    b"Via: %b prefork\r\n%b\r\n"
)
_HEAD_OF_NOBODY = _HEAD.replace(b"X-Forwarded-For: %b\r\n", b"%b")  # A Unix socket's client has no address.
_inward_lines = Inward(lambda name: claims_origin(name) or name == b"max-forwards").lines


class _Way(NamedTuple):
    service: Service
    stripped: bytes  # the prefix to take off, as clients send it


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
        board, ways = board or BackendBoard(), {}
        for host, prefix, strip, target in routes.parse(settings.route):
            if target not in self._services:
                self._services[target] = Service(reactor, target, settings, board)
            if settings.sticky:
                self._services[target].stick(settings.sticky, host + prefix)
            ways[host, prefix] = _Way(self._services[target], routes.as_sent(prefix) if strip else b"")
        self._routes = routes.Routes(ways)
        self._sweep()

    def update(self, target: str, found: Mapping[str, Sequence[str]]) -> None:
        """`found` has the numeric addresses behind each one that the target lists."""
        for service in self._services.values():
            if service.name == target:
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
        message = (_HEAD if client else _HEAD_OF_NOBODY) % (
            head.method.encode(), target, _inward_lines(head, host), client[0].encode() if client else b"",
            scheme.encode(), host, head.version.encode(), extra,
        )  # fmt: skip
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
