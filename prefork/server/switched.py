"""A connection that has left HTTP, as a WebSocket does."""

from prefork.net.pace import Pace
from prefork.server.request import Request
from prefork.server.transport import Session, Transport


class SwitchedSession(Session):
    """After a 101, bytes pass between the client and the request's exchange as they are."""

    __slots__ = ("_pace", "_request", "_transport")

    def __init__(self, transport: Transport, request: Request) -> None:
        self._transport = transport
        self._request = request
        self._pace = Pace(transport.owner.settings.client_timeout)

    def on_data(self, data: bytes) -> None:
        if exchange := self._request.exchange:
            exchange.on_body(data, True)

    def on_eof(self) -> None:
        if exchange := self._request.exchange:
            exchange.on_eof()

    def on_flushed(self) -> None:
        if exchange := self._request.exchange:
            exchange.on_writable()

    def on_drain(self) -> None:
        if exchange := self._request.exchange:
            exchange.on_drain()

    def on_sweep(self, now: float, attended: float) -> None:
        transport = self._transport
        if exchange := self._request.exchange:
            exchange.on_sweep(now)
        moved = transport.take_moved()
        if not transport.backlog:
            self._pace.forgive()
        elif self._pace.charge(attended, moved):
            transport.close()

    def on_disowned(self) -> None:
        self._request.over = True

    def on_close(self) -> None:
        request = self._request
        exchange, request.exchange, request.over = request.exchange, None, True
        if exchange:
            exchange.on_close()
