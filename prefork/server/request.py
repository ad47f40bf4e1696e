"""One request and its response, with nothing of what carries them. This is all that an adapter sees.

    app(request) ──▶ respond                                   ──▶ over
                 ──▶ start ──▶ write … write(last=True)        ──▶ over
                 ──▶ switch ──▶ send … hang_up                 ──▶ over

An app answers at once or later, and raises nothing. One that answers later, or wants the rest of the body, sets
`request.exchange` to hear what happens. Once a request is `over` every method does nothing, so an app need not
check whether its client has left, and can never touch the next request on the same connection.
"""

import socket
from collections.abc import Callable

from prefork.http.answer import Answer, Text, notice
from prefork.http.errors import BadMessage
from prefork.http.head import Head
from prefork.net.backlog import FileRange
from prefork.net.peer import Peer


class Exchange:
    """What an app hears of a request that outlives the call that began it."""

    __slots__ = ()

    def on_body(self, piece: bytes, more: bool) -> None:
        """More of the request's body; or, after `Request.switch`, whatever the client sent."""

    def on_writable(self) -> None:
        """The request is no longer `congested`."""

    def on_eof(self) -> None:
        """The client will send no more. It has probably gone, but may still be reading."""

    def on_close(self) -> None:
        """The request is over although its response had not ended. Nothing is called after this."""

    def on_drain(self) -> None:
        """The worker is leaving. It waits for this exchange until its deadline."""

    def on_sweep(self, now: float) -> None:
        """Called a few times a second, so that an exchange needs no timer of its own."""


class Request:
    """Each protocol has a subclass."""

    __slots__ = ("body", "exchange", "head", "more", "over", "peer")

    head: Head
    peer: Peer
    body: bytes  # as much of it as came with the head
    more: bool  # that was not all, and the rest goes to `exchange.on_body`
    exchange: Exchange | None
    over: bool  # the response has ended, or can no longer be sent

    # Answering

    def respond(self, answer: Answer, body: bytes) -> None:
        """Send a whole response. Raises BadResponse, as `write` does, if the body is not of the declared length."""
        self.start(answer, len(body))
        self.write(body, last=True)

    def tell(self, status: int, detail: str = "", *headers: tuple[Text, Text]) -> None:
        """Answer in the server's own words."""
        self.respond(*notice(status, detail, *headers))

    def start(self, answer: Answer, size: int | None = None) -> None:
        """Choose the head. It goes with the first `write`. `size` is the body's, if known although not declared."""
        raise NotImplementedError

    def write(self, data: bytes | FileRange, last: bool = False) -> None:
        """Send part of the body, without waiting. A response that may have no body is over at its first write."""
        raise NotImplementedError

    @property
    def answering(self) -> bool:
        """Part of the response has been sent."""
        raise NotImplementedError

    @property
    def congested(self) -> bool:
        """The client has not taken all that was written. A writer that can wait should, until `on_writable`."""
        raise NotImplementedError

    # Failing

    def fail(self, status: int = 500, detail: str = "") -> None:
        """End with an error, or if it is too late for that, in a way that the client sees as broken."""
        raise NotImplementedError

    def refuse(self, error: BadMessage) -> None:
        """The same, for a request whose body will not be read to its end. The exchange hears `on_close`."""
        raise NotImplementedError

    def abort(self) -> None:
        """End at once, with no word to the client. The exchange hears `on_close`."""
        raise NotImplementedError

    # Reading

    @property
    def reading(self) -> bool:
        raise NotImplementedError

    def set_reading(self, reading: bool) -> None:
        """Make the client wait, or let it go on. A piece that had come already may still be delivered."""
        raise NotImplementedError

    def has_unread(self) -> bool:
        """The client has sent something that has not been delivered yet."""
        return False

    # WebSockets

    def switch(self, answer: Answer, exchange: Exchange) -> None:
        """Accept a change of protocol with the headers of `answer`. From now on, use `send` and `hang_up`."""
        raise NotImplementedError

    def send(self, data: bytes) -> None:
        raise NotImplementedError

    def hang_up(self) -> None:
        """End, once the client has taken what was sent."""
        raise NotImplementedError

    def hand_over(self) -> socket.socket:
        """Give a synchronous app a blocking socket, on which it makes the handshake itself. Raises OSError.

        The request is then over.
        """
        raise OSError("This kind of connection cannot be handed over.")

    # The worker

    @property
    def leaving(self) -> bool:
        """The worker has begun to leave, so a new exchange will not hear `on_drain`."""
        raise NotImplementedError

    def begin_work(self) -> None:
        """The app was kept waiting for the body, and its time starts only now."""


App = Callable[[Request], None]
