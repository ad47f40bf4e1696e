"""What a connection calls: an app for each request, and then that request's exchange, if the app sets one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from prefork.http.head import Head

if TYPE_CHECKING:
    from prefork.server.connection import Connection

# app(connection, head, first piece of the body, whether more will come). It answers through the connection, at
# once or later, and raises nothing. Once it has ended its response it must not touch the connection again.
App = Callable[["Connection", Head, bytes, bool], None]


class Exchange:
    """A request that outlives the call that began it. Assign one to `Connection.exchange`."""

    __slots__ = ()

    def on_body(self, piece: bytes, more: bool) -> None:
        """More of the request's body; or, after `Connection.switch`, whatever the client sent."""

    def on_writable(self) -> None:
        """The backlog has emptied."""

    def on_eof(self) -> None:
        """The client will send no more. It has probably gone, but may still be reading."""

    def on_close(self) -> None:
        """The request is over although its response had not ended. Nothing is called after this."""

    def on_drain(self) -> None:
        """The worker is leaving. It waits for this exchange until its deadline."""

    def on_sweep(self, now: float) -> None:
        """Called a few times a second, so that an exchange needs no timer of its own."""
