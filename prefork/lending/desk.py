"""The master's side of lending, for one pool. It keeps a copy of every connection that outlives a request.

Each is parked (`parking`), waiting (`ready_queue`) or lent (`accounts`). While any is waiting or lent, or clients
are connecting, the desk looks round every few milliseconds; otherwise it sleeps. It reads no request.
"""

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from time import monotonic

from prefork.config import Settings
from prefork.http.h1.writer import parting_words
from prefork.lending import refusals, shortage, table
from prefork.lending.accounts import Accounts
from prefork.lending.parking import Client, Parking, hang_up
from prefork.lending.ready_queue import ReadyQueue
from prefork.lending.reception import Reception
from prefork.lending.refusals import Cause
from prefork.log import logger
from prefork.process.listeners import Listener
from prefork.process.reactor import Cancellable, Reactor
from prefork.process.roster import BACKLOG, CROWDED, QUEUE_FIRST, STRAIN, Roster
from prefork.process.scoreboard import Scoreboard

_TICK = 0.002
_REVIEW = 0.05  # between looks for clients that have left the queue, or waited too long
_SLOW_TICK = 0.25
_MOST_ACCEPTED = 256  # in one tick
_LONG_KNOCK = 0.1  # Clients that wait in the kernel cannot be seen to leave, so none stays there for long.
_WORTH_NAPPING = 400  # requests a second
_LONGEST_NAP = 0.01
_LONGEST_SILENCE = 128  # ticks between two bells for the same work
_STRAINED, _AT_EASE = 0.7, 0.3  # shares of a core
_MOST_STRAIN = 3
_SUMMARY = 10.0  # between log lines that count refusals


class Desk:
    """Workers accept from `listeners` themselves. With none, they get only what is passed to `admit`.

    `settings` gives those in force, and `capacity` the number of descriptors that connections may use.
    """

    def __init__(
        self,
        reactor: Reactor,
        listeners: list[Listener],
        settings: Callable[[], Settings],
        capacity: Callable[[], int],
    ) -> None:
        self.refused: Counter[Cause] = Counter()  # requests that the master answered with 503
        self.speaks_http1 = True  # or else a client that is refused is only hung up on
        self.queue = ReadyQueue(self._refuse)
        self.parking = Parking(reactor, self._enqueue)
        self._reactor = reactor
        self._listeners = listeners
        self._settings = settings
        self._capacity = capacity
        self._roster = Roster.create()
        self._accounts = Accounts(reactor, self._roster, self.queue, self.parking, self._on_adopted)
        self._reception = Reception(reactor, listeners, self.admit)
        self._timer: Cancellable | None = None
        self._alert = False  # the next tick is due soon
        self._stopping = False
        self._untaken = 0  # ticks for which work has lain untaken
        self._reviewed = self._accepted = 0.0
        self._summed_up, self._summed_up_at = Counter[Cause](), -math.inf
        self._cpu = (monotonic(), time.thread_time())
        self._reception.watch(self._wake)
        reactor.call_soon(self._slow_tick)

    @property
    def connections(self) -> int:
        """Those that the master has a copy of."""
        return len(self.parking) + len(self.queue.lent) + len(self.queue.waiting)

    @property
    def stranded(self) -> bool:
        """Work is waiting, and there is no worker to do it."""
        self.queue.recount()
        return not self._accounts.staffed and (
            bool(self.queue) or self._reception.look(monotonic()) is not None
        )

    def admit(self, fd: int, listener: int = 0) -> None:
        """Take over a new connection."""
        os.set_blocking(fd, False)
        self.parking.park(Client(fd, listener), used=False)

    def decline(self, fd: int) -> None:
        """Answer 503 on a new connection that there is no room for."""
        os.set_blocking(fd, False)
        self._turn_away(Client(fd, 0), Cause.OVERLOADED)

    def surrender(self) -> list[int]:
        """Give up the connections whose requests are waiting, for another desk to admit."""
        return [client.fd for client in self.queue.take_all()]

    # Workers

    def seat(self, worker_id: int, board: Scoreboard, fds: dict[str, int]) -> int:
        """Give a new worker its seat, and add to `fds` the descriptors that it needs. Raises OSError."""
        fds["roster"] = os.dup(self._roster.fd)
        fds["queue"] = os.dup(self.queue.workers_end.fileno())
        for index, listener in enumerate(self._listeners):
            fds[f"listener{index}"] = os.dup(listener.sock.fileno())
        seat, fds["line"] = self._accounts.open(worker_id, board)
        self._share_out_room()
        return seat

    def set_serving(self, worker_id: int, serving: bool) -> None:
        self._accounts.set_serving(worker_id, serving)
        self._untaken = 0

    def settle(self, worker_id: int) -> None:
        """A worker has ended."""
        self._accounts.settle(worker_id)
        self._untaken = 0

    def give_up_on(self, worker_id: int, lane: int) -> None:
        """Answer 503 to the clients that a hung lane has left without a word."""
        for client in self._accounts.unanswered(worker_id, lane):
            self._turn_away(client, Cause.TIMEOUT)

    # Connections

    def _enqueue(self, client: Client) -> None:
        if self.queue.ended:
            return self._refuse(client, Cause.STOPPED)
        self.queue.add(client)
        self._roster.flags[BACKLOG] = 1
        if not self._alert:
            self._wake()

    def _refuse(self, client: Client, cause: Cause) -> None:
        if refusals.log_unread(client.fd, cause):
            self._turn_away(client, cause)
        else:
            hang_up(client.fd)

    def _turn_away(self, client: Client, cause: Cause) -> None:
        self.refused[cause] += 1
        words = parting_words(503, cause.detail, (b"retry-after", b"1")) if self.speaks_http1 else b""
        self.parking.refuse(client, words)

    def _on_adopted(self) -> None:
        self._share_out_room()
        if not self._timer:
            self._wake()

    def _share_out_room(self) -> int:
        """Returns how many more connections there is room for.

        No open connection is closed to make room, as a request may be on its way. Workers go on serving
        newcomers, with no help from the master, and close each after one answer.
        """
        if (room := self._capacity() - self.connections) <= 0:
            self.parking.expire(math.inf, math.inf, linger=0)
            shortage.note_few_descriptors()
        self._roster.flags[CROWDED] = room <= 0
        self._accounts.grant(room)
        return room

    # Looking round

    def _wake(self) -> None:
        if self._timer:
            self._timer.cancel()
        else:
            self._reception.unwatch()
        self._timer, self._alert = self._reactor.call_later(_TICK, self._tick), True

    def _tick(self) -> None:
        queue, now = self.queue, monotonic()
        if now - self._reviewed >= _REVIEW:
            self._reviewed = now
            settings = self._settings()
            queue.review(now, settings.max_queue, settings.queue_timeout or math.inf)
        moving = queue.advance(now)
        self._roster.flags[BACKLOG] = backlog = bool(queue)
        self._roster.until[QUEUE_FIRST] = now + _REVIEW if queue.has_more else 0
        delay = self._accounts.reclaim(now, backlog) if queue.lent else _TICK
        knocking = self._reception.look(now)
        if knocking:
            self._let_in(now, knocking)
        self._untaken = self._untaken + 1 if (backlog or knocking) and not moving else 0
        if self._untaken > 1 and (self._untaken.bit_count() == 1 or not self._untaken % _LONGEST_SILENCE):
            self._accounts.ring()
        if self._stopping:
            self.parking.expire(table.LAST_CALL, table.LAST_CALL)
            if not self.parking.expecting:
                queue.end_if_empty()
        urgent = backlog or knocking is not None or (self._stopping and not queue.ended)
        self._plan_tick(_TICK if urgent else max(delay, _TICK) if queue.lent else None)

    def _plan_tick(self, delay: float | None) -> None:
        queue = self.queue
        self._alert = delay == _TICK
        if delay is None:
            self._timer = None
            return self._reception.watch(self._wake)
        if queue.rate > _WORTH_NAPPING and (nap := min(queue.supply / 2, _LONGEST_NAP)) > _TICK / 2:
            # The workers have offers to last them, and what comes meanwhile must wait anyway. To wake for each
            # event would cost the master several times as much as to deal with them together.
            time.sleep(nap)
            delay = 0
        self._timer = self._reactor.call_later(delay, self._tick)

    def _let_in(self, now: float, knocking: float) -> None:
        """If workers are not keeping up with newcomers, those must queue with everyone else."""
        overdue = min(knocking, now - self._accepted) > _LONG_KNOCK and self._reception.is_long()
        shut_out = self.queue.has_more and knocking > _REVIEW  # Meanwhile workers accept nobody.
        if overdue or shut_out or self.queue.oldest(now) > _REVIEW or self._accounts.all_are_slow(now):
            self._accepted = now
            half_the_room = (self._share_out_room() + 1) // 2
            self._reception.accept(half_the_room if overdue else min(half_the_room, _MOST_ACCEPTED))
            self._share_out_room()

    def _slow_tick(self) -> None:
        settings = self._settings()
        self.parking.expire(settings.keep_alive, settings.client_timeout)
        self._share_out_room()
        self._judge_strain()
        self._sum_up_refusals()
        self._reactor.call_later(_SLOW_TICK, self._slow_tick)

    def _judge_strain(self) -> None:
        """As the master nears a whole core, lanes keep the loans of slower and slower handlers (see `load`)."""
        (then, spent), self._cpu = self._cpu, (monotonic(), time.thread_time())
        share = (self._cpu[1] - spent) / max(self._cpu[0] - then, _SLOW_TICK)
        step = (share > _STRAINED and bool(self.queue.lent)) - (share < _AT_EASE)
        self._roster.flags[STRAIN] = min(max(self._roster.flags[STRAIN] + step, 0), _MOST_STRAIN)

    def _sum_up_refusals(self) -> None:
        if self.refused != self._summed_up and monotonic() - self._summed_up_at >= _SUMMARY:
            for cause, count in (self.refused - self._summed_up).items():
                if cause is not Cause.TIMEOUT:  # The watchdog tells of those.
                    logger.warning("Refused %d request%s: %s.", count, "s" * (count != 1), cause.reason)
            self._summed_up, self._summed_up_at = self.refused.copy(), monotonic()

    # Stopping

    def stop(self) -> None:
        """Every request that has arrived is still served; then the workers find the queue's end."""
        self._reception.accept(self._share_out_room())
        self._stopping = True
        # An inherited listener belongs to whoever started us, and must go on listening.
        addresses = (*self._settings().bind, *self._settings().http_bind)
        self._reception.close(shut_down=not any(each.startswith("fd:") for each in addresses))
        self._accounts.reclaim(monotonic(), backlog=False)
        self._wake()

    def close(self) -> None:
        self._stopping = self.queue.ended = True
        for client in self.queue.take_all():
            self._refuse(client, Cause.STOPPED)
        while self.parking:  # Closing an idle connection may find a request on it, which is then refused.
            self.parking.expire(0, 0, 0)
        self._summed_up_at = -math.inf
        self._sum_up_refusals()
        for worker_id in list(self._accounts.by_worker):
            self._accounts.close(worker_id)
        self._reception.close(shut_down=False)
        self.queue.close()
        os.close(self._roster.fd)
