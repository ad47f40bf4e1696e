"""A lane's books: which connections the master has a copy of, and what it must be told as each comes and goes."""

import os
import socket
from collections.abc import Callable

from prefork.lending import messages
from prefork.lending.line import Escrow, NoticeLine
from prefork.lending.table import LoanTable
from prefork.process.reactor import Reactor
from prefork.process.roster import Roster
from prefork.process.scoreboard import Scoreboard


class Seat:
    """One worker's place at its pool's desk. Its lanes share this."""

    def __init__(
        self,
        worker_id: int,
        number: int,
        roster: Roster,
        board: Scoreboard,
        queue: socket.socket,
        line: socket.socket,
    ) -> None:
        self.worker_id = worker_id
        self.number = number
        self.roster = roster
        self.board = board
        self.queue = queue  # the ready queue, which all workers read
        self.line = line  # to and from the master
        self.adoptions = 0  # connections that the master has been asked to adopt

    @property
    def master_has_room(self) -> bool:
        """Asked before a client is told that its connection stays open, since the master cannot say no later."""
        return self.adoptions < self.roster.grants[self.number]


class Loan:
    __slots__ = ("copied", "fd", "listener", "movable", "ticket")

    def __init__(self, fd: int, listener: int, ticket: int, copied: bool) -> None:
        self.fd = fd
        self.listener = listener
        self.ticket = ticket
        self.copied = copied  # the master has a copy, or one is on its way there
        self.movable = True  # another worker could serve its next request


class Borrower:
    """Once a loan has been given back, released or lost, this closes its descriptor. Notices wait for `flush`."""

    def __init__(
        self, seat: Seat, lane: int, reactor: Reactor, on_lapse: Callable[[list[int]], object], escrow: bool
    ) -> None:
        page = seat.board.lanes[lane]
        self.table = LoanTable(page, seat.board.fd, on_lapse)
        self._seat = seat
        self._line = NoticeLine(reactor, seat.line, self._close)
        self._escrow = Escrow(self._line, page, lane) if escrow else None
        self._ticket = messages.first_ticket(seat.worker_id, lane)
        self.flush = self._line.flush

    @property
    def settled(self) -> bool:
        """The master has been told everything."""
        return not self._line.pending

    def enter(self, fd: int, listener: int, ticket: int = 0) -> Loan:
        """A connection has come: lent under `ticket`, or else new."""
        self._ticket += 1
        loan = Loan(fd, listener, ticket or self._ticket, copied=bool(ticket))
        self.table.enter(fd, loan.ticket)
        if not ticket and self._escrow:
            self._escrow.deposit(fd)
        return loan

    def decline(self, operation: int, listener: int, ticket: int) -> None:
        """Hand back an offer that was never entered."""
        self._line.add(operation, listener, ticket)
        self._line.flush()

    def share(self, loan: Loan) -> None:
        """It has outlived its first turn, so the master needs a copy."""
        if not loan.copied:
            if loan.movable:
                loan.copied = True
                self._seat.adoptions += 1
                self._line.add(messages.ADOPT, loan.listener, loan.ticket, attached=loan.fd)
            if self._escrow:
                self._escrow.withdraw(loan.fd)

    def pin(self, loan: Loan) -> None:
        """It has state that cannot move, so the master has no use for a copy."""
        loan.movable = False
        if self._escrow:
            self._escrow.withdraw(loan.fd)
        if loan.copied:
            loan.copied = False
            self._line.add(messages.RELEASE, loan.listener, loan.ticket)

    def give_back(self, loan: Loan, used: bool) -> None:
        self.share(loan)
        self.table.leave(loan.fd)
        operation = messages.RETURN if used else messages.RETURN_UNUSED
        self._line.add(operation, loan.listener, loan.ticket, then_close=loan.fd)

    def release(self, loan: Loan) -> None:
        """It is closed for good."""
        if self._escrow:
            self._escrow.withdraw(loan.fd)
        self.table.end(loan.fd)
        if loan.copied or self._line.pending:  # A notice that is pending may carry this descriptor.
            self._line.add(messages.RELEASE, loan.listener, loan.ticket, then_close=loan.fd)
        else:
            self._close(loan.fd)

    def forget(self, loan: Loan) -> None:
        """The master has taken it back."""
        self._close(loan.fd)

    def disown(self) -> None:
        """In a forked child."""
        if self._escrow:
            self._escrow.close()

    def _close(self, fd: int) -> None:
        self.table.free(fd)
        os.close(fd)
