"""The master's account with each worker: what it hears from it, and what it takes back when it is away or dead."""

import itertools
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from prefork.lending import messages, table
from prefork.lending.parking import Client, Parking, hang_up
from prefork.lending.ready_queue import ReadyQueue
from prefork.process import descriptors
from prefork.process.poller import READ
from prefork.process.reactor import Reactor
from prefork.process.roster import SEATS_USED, Roster
from prefork.process.scoreboard import BEAT, ESCROW, Scoreboard

_LONG_PATIENCE = 0.05  # before reclaiming, when no other worker is free to gain by it
_MOST_RECLAIMED = 256  # from one lane at a time
_READ_SIZE = 1 << 18  # more than the line holds, so that no read parts a notice from its descriptor


@dataclass
class Account:
    board: Scoreboard
    line: socket.socket
    seat: int
    serving: bool = False  # it has been told to begin, and not yet to leave
    adoptions: int = 0
    escrows: dict[int, socket.socket] = field(default_factory=dict)  # by lane


class Accounts:
    """`on_adopted` is called when the master has come to hold more connections."""

    def __init__(
        self,
        reactor: Reactor,
        roster: Roster,
        queue: ReadyQueue,
        parking: Parking,
        on_adopted: Callable[[], object],
    ) -> None:
        self.by_worker: dict[int, Account] = {}
        self._serving: list[Account] = []
        self._reactor = reactor
        self._roster = roster
        self._queue = queue
        self._lent = queue.lent
        self._parking = parking
        self._on_adopted = on_adopted
        self._buffer = memoryview(bytearray(_READ_SIZE))

    @property
    def staffed(self) -> bool:
        return bool(self._serving)

    def open(self, worker_id: int, board: Scoreboard) -> tuple[int, int]:
        """Returns the worker's seat, and the descriptor of its end of the line. Raises OSError."""
        taken = {each.seat for each in self.by_worker.values()}
        seat = next(each for each in itertools.count() if each not in taken)
        self._roster.clear(seat)
        self._roster.flags[SEATS_USED] = max(self._roster.flags[SEATS_USED], seat + 1)
        line, theirs = descriptors.socket_pair()
        account = self.by_worker[worker_id] = Account(board, line, seat)
        self._reactor.watch(line.fileno(), READ, partial(self._read_notices, account))
        return seat, theirs.detach()

    def set_serving(self, worker_id: int, serving: bool) -> None:
        if account := self.by_worker.get(worker_id):
            account.serving = serving
            self._serving = [each for each in self.by_worker.values() if each.serving]
            self._queue.lanes = max(1, sum(len(each.board.lanes) for each in self._serving))

    def settle(self, worker_id: int) -> None:
        """The worker has ended. What it had not begun is lent again, and the rest is closed."""
        if not (account := self._catch_up(worker_id)):
            return
        for page in account.board.lanes:
            for ticket, untouched in table.left_behind(page):
                if not (client := self._lent.pop(ticket, None)):
                    pass
                elif untouched:
                    self._parking.park(client)
                else:
                    hang_up(client.fd)
        self._roster.clear(account.seat)
        self.close(worker_id)

    def close(self, worker_id: int) -> None:
        self.set_serving(worker_id, False)
        account = self.by_worker.pop(worker_id)
        self._reactor.unwatch(account.line.fileno())
        for sock in (account.line, *account.escrows.values()):
            sock.close()

    def unanswered(self, worker_id: int, lane: int) -> list[Client]:
        """Take over the clients that a hung lane has left without a word."""
        if not (account := self._catch_up(worker_id)):
            return []
        page = account.board.lanes[lane]
        fds = table.unanswered(page)
        clients = [self._lent.pop(page.tickets[fd]) for fd in fds if page.tickets[fd] in self._lent]
        if page.counts[ESCROW] in fds and (escrow := account.escrows.get(lane)):
            try:
                ancillary = escrow.recvmsg(1, descriptors.ROOM_FOR_ONE, descriptors.RECEIVE_FLAGS)[1]
                clients += (Client(fd, 0) for fd in descriptors.unpack(ancillary))
            except OSError:
                pass
        return clients

    def reclaim(self, now: float, backlog: bool) -> float:
        """Take back the clean loans of lanes that are away. Returns the time until another could be."""
        delay = _LONG_PATIENCE
        for account in self.by_worker.values():
            board = account.board
            alone = account.serving and self._queue.lanes == 1
            patience = _LONG_PATIENCE if backlog or alone else table.LEASE
            page = board.lanes[0]  # The others keep no loans.
            left = page.times[BEAT] + patience - now
            delay = min(delay, left if left > 0 else patience)
            if left <= 0:
                for ticket in table.reclaim(page, board.fd, self._lent, patience, _MOST_RECLAIMED):
                    self._parking.park(self._lent.pop(ticket))
                    delay = 0
        return delay

    def all_are_slow(self, now: float) -> bool:
        return all(
            self._roster.sharing[each.seat] or now - each.board.lanes[0].times[BEAT] > table.LEASE
            for each in self._serving
        )

    def grant(self, room: int) -> None:
        """Share out half of the room for connections. The rest covers notices that are on their way."""
        share = -(-max(room, 0) // (2 * len(self.by_worker) or 1))
        for account in self.by_worker.values():
            self._roster.grants[account.seat] = account.adoptions + share

    def ring(self) -> None:
        for account in self.by_worker.values():
            try:
                account.line.send(messages.BELL)
            except OSError:
                pass  # It has many that it has not heard, or has ended.

    def _catch_up(self, worker_id: int) -> Account | None:
        account = self.by_worker.get(worker_id)
        while account and self._read_notices(account):
            pass
        return account

    def _read_notices(self, account: Account, _events: int = 0) -> bool:
        """False if there were none."""
        try:
            size, ancillary, _, _ = account.line.recvmsg_into(
                [self._buffer], descriptors.ROOM_FOR_MANY, descriptors.RECEIVE_FLAGS
            )
        except BlockingIOError:
            return False
        except ConnectionResetError:
            return True  # It ended with a bell unheard. This is said once, and its last notices may follow.
        except OSError:
            size = 0
        if not size:
            self._reactor.unwatch(account.line.fileno())
            return False
        fds = descriptors.unpack(ancillary) if ancillary else []
        adoptions, lent, returned = account.adoptions, self._lent, []
        for operation, detail, ticket in messages.NOTICE.iter_unpack(self._buffer[:size]):
            if client := lent.pop(ticket, None):
                if operation == messages.RETURN:
                    returned.append(client)
                elif operation == messages.RELEASE:
                    os.close(client.fd)
                elif operation == messages.ABANDONED:
                    self._queue.note_abandoned(client)
                else:
                    self._parking.park(client, used=False)
            elif operation == messages.ADOPT:
                account.adoptions += 1
                if fds:
                    lent[ticket] = Client(fds.pop(0), detail)
            elif operation == messages.HOLD_ESCROW and fds:
                account.escrows[detail] = descriptors.wrap(fds.pop(0))
        if len(returned) > 1:
            self._parking.park_all(returned)
        elif returned:
            self._parking.park(returned[0])
        if account.adoptions != adoptions:
            self._on_adopted()
        return True
