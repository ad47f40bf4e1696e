"""A client's socket, on loan to a lane. It knows nothing of HTTP: its `session` speaks the protocol.

Between requests a transport *rests*, and the master may then take it back at any moment. So nothing may touch
one that is resting without first calling `wake`. The rules of that are in `prefork.lending.table`.
"""

import socket
from time import monotonic
from typing import Protocol

from prefork.config import Settings
from prefork.lending.borrower import Borrower, Loan
from prefork.lending.load import Load
from prefork.net.backlog import Encrypting
from prefork.net.pace import Pace
from prefork.net.peer import Peer
from prefork.net.space import Space
from prefork.net.stream import Stream
from prefork.process.poller import BROKEN, READ
from prefork.process.reactor import Reactor
from prefork.server.draining import Draining

_READ_SIZE = 1 << 18
_LINGER = 2.0


class Session:
    """The protocol on one transport. It may put another in its place, by assigning to `Transport.session`."""

    __slots__ = ()

    @property
    def expecting(self) -> bool:
        """Another request may begin, although the worker is stopping."""
        return False

    @property
    def ends_by_closing(self) -> bool:
        """A body is under way, and the client would take a plain close for its end."""
        return False

    def on_data(self, data: bytes) -> None:
        raise NotImplementedError

    def on_eof(self) -> None:
        """The client will send no more."""
        raise NotImplementedError

    def on_nothing(self) -> None:
        """The transport has woken, and there was nothing to read after all."""

    def on_flushed(self) -> None:
        """The backlog has emptied."""

    def on_close(self) -> None:
        """The transport has closed. Nothing is called after this."""

    def on_disowned(self) -> None:
        """This is a child that the app has forked, in which nothing may be sent or counted."""

    def on_drain(self) -> None:
        """The worker has begun to leave."""

    def on_sweep(self, now: float, attended: float) -> None:
        """Called a few times a second unless it rests. The lane has been attending for that long since."""


class Owner(Protocol):
    """The lane, as its transports see it."""

    settings: Settings
    reactor: Reactor
    borrower: Borrower
    load: Load
    draining: Draining

    def pulse(self) -> None: ...

    def share(self, transport: "Transport") -> None: ...

    def note_abandoned(self, fd: int) -> None: ...

    def give_back(self, transport: "Transport") -> None: ...

    def release(self, transport: "Transport", reset: bool) -> None: ...

    def attend(self, transport: "Transport") -> None:
        """Stand in for the sweep, while a synchronous app keeps the reactor waiting."""


class Transport(Stream):
    """Whoever makes one gives it a session."""

    __slots__ = (
        "_load",
        "_table",
        "ended",
        "loan",
        "owner",
        "peer",
        "resting",
        "reusable",
        "session",
        "since",
        "used",
    )

    session: Session

    def __init__(
        self, owner: Owner, sock: socket.SocketType, loan: Loan, peer: Peer, space: Space | None
    ) -> None:
        Stream.__init__(self, owner.reactor, sock, space)
        self.owner = owner
        self.loan = loan
        self.peer = peer
        self.resting = True
        self.since = monotonic()  # when the request began, or the last one ended
        self.used = False  # a request has ended on it, in this lane
        self.reusable = True  # another may follow the next
        self.ended = False  # the client will send no more
        self._table = owner.borrower.table
        self._load = owner.load

    def on_event(self, events: int) -> None:
        if events == READ and self.resting:
            # After a lapse this event is old news, and the client may have given up since.
            if not self._table.claim(self.fd) and (self.closed or self.poll(0) & BROKEN):
                return self._drop_unread()
            self.resting = False
        elif events & BROKEN and self.resting and self.wake() and self.poll(0) & BROKEN:
            return self._drop_unread()
        elif self.wake() and self.handle_other(events) and self.wake():  # A flush may have put it to rest.
            self.owner.pulse()  # There may have been no claim, and the app's time must start now.
        else:
            return None if self.closed else self.session.on_nothing()
        try:
            data = self.sock.recv(_READ_SIZE)
        except BlockingIOError:
            return self.session.on_nothing()
        except OSError:
            return self.close()
        if data:
            self.session.on_data(data)
        else:
            self.ended = True
            self.set_reading(False)
            self.session.on_eof()

    def _drop_unread(self) -> None:
        if not self.closed:
            self.owner.note_abandoned(self.fd)
            self.close()

    def set_reading(self, reading: bool) -> None:
        super().set_reading(reading and not self.ended)

    def on_flushed(self) -> None:
        self.session.on_flushed()

    def while_waiting(self) -> None:
        self.owner.attend(self)

    # The loan

    def wake(self) -> bool:
        """Make sure that the socket is ours to touch."""
        if self.resting and not self.closed:
            self._table.claim(self.fd)
            self.resting = False
        return not self.closed

    def begin_work(self) -> None:
        """An app is about to run, on a request that did not come in the event that woke this transport."""
        self._table.claim(self.fd)
        self.since = monotonic()

    def begin_answer(self) -> None:
        """Bytes have gone or are about to, so if the lane hangs the master must add none of its own."""
        self._table.answer(self.fd)

    def rest(self) -> None:
        """No request has begun, and nothing is buffered either way."""
        if self.ended:
            self.close()
        elif self._load.keeps_loans and self.used and self.loan.movable:
            self.resting = True
            self._table.rest(self.fd)
            if not self.loan.copied:  # Now, since the app that has answered may not return for long.
                self.owner.share(self)
        elif self.loan.movable and not self.owner.draining.final:
            self.owner.give_back(self)
        else:
            self.resting = True
            self._table.rest_pinned(self.fd)

    def pin(self) -> None:
        """From now on it has state that cannot move to another worker."""
        self.owner.borrower.pin(self.loan)
        self.owner.borrower.flush()

    # Ending

    def hang_up(self, expect_more: bool = True) -> None:
        """Close once the backlog has gone. The session hears no more."""
        if not self.closed:
            self.begin_answer()
            self.session = closing = _Closing(self, expect_more)
            self.set_reading(True)
            if not self.backlog:
                closing.on_flushed()

    def close(self, reset: bool = False) -> None:
        """Whatever this cuts short is followed by a reset, so that it cannot pass for whole."""
        if not self.closed:
            session = self.session
            self.owner.release(self, reset or self.backlog is not None or session.ends_by_closing)
            session.on_close()

    def detach(self) -> None:
        super().detach()
        self.session = _CLOSED  # This also frees both without the collector's help.


_CLOSED = Session()


class _Closing(Session):
    """Closing with unread input sends a reset, which can destroy the response before it is read.

    So if the client may still be sending, what comes is read and dropped until it closes too, or falls silent.
    """

    __slots__ = ("_expect_more", "_pace", "_silence", "_transport")

    def __init__(self, transport: Transport, expect_more: bool) -> None:
        self._transport = transport
        self._expect_more = expect_more
        self._pace = Pace(transport.owner.settings.client_timeout)
        self._silence = 0.0

    def on_data(self, data: bytes) -> None:
        self._expect_more, self._silence = True, 0.0

    def on_eof(self) -> None:
        if not self._transport.backlog:
            self._transport.close()

    def on_flushed(self) -> None:
        transport = self._transport
        if isinstance(transport.sock, Encrypting):
            transport.sock.say_goodbye()
        if transport.ended or not self._expect_more:
            return transport.close()
        self._pace.forgive()
        try:
            transport.sock.shutdown(socket.SHUT_WR)
        except OSError:
            transport.close()

    def on_sweep(self, now: float, attended: float) -> None:
        transport = self._transport
        if transport.backlog:
            if self._pace.charge(attended, transport.take_moved()):
                transport.close()
        else:
            self._silence += attended
            if self._pace.charge(attended) or self._silence >= _LINGER:
                transport.close()
