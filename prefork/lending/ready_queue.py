"""The ready queue: connections with a request on them, from which any free worker pulls.

Its front, the *offers*, lies in a socket that all workers read. The rest waits here, where it can still be
reordered or refused, and where it does not count against the limit on descriptors in flight. So there are only
as many offers as keep the workers busy until the master next looks.
"""

import itertools
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from prefork.lending import refusals, shortage
from prefork.lending.messages import OFFER
from prefork.lending.overload import Overload, Regime
from prefork.lending.parking import Client
from prefork.lending.refusals import Cause
from prefork.process import descriptors

_MOST_OFFERS = 128
_SUPPLY = 0.02  # the seconds of work that are kept on offer
_SHORT_WAIT = 0.1  # A queue that is no slower than this needs no review.
_STALE = 0.05
_FADING = 0.8


class ReadyQueue:
    """An offer counts as lent from the moment that it is made. `refuse` takes over a client that must go."""

    def __init__(self, refuse: Callable[[Client, Cause], object]) -> None:
        self.lent: dict[int, Client] = {}  # by ticket
        self.waiting: deque[Client] = deque()  # oldest first
        self.overload = Overload()
        self.lanes = 1  # how many could each take a request at the same moment
        self.rate = 0.0  # offers that workers take each second, at their recent best
        self.sheds = True  # or else an overload refuses only those that have left
        self.ended = False
        self._refuse = refuse
        self._ours, self.workers_end = descriptors.socket_pair()
        self._tickets = itertools.count(1)
        self._offers: deque[Client] = deque()  # those that were in the socket when it was last counted
        self._room = 1  # for offers
        self._taken = 0  # since the rate was measured
        self._measured_at = 0.0
        self._most_running = 0  # at once, since the queue was last short
        self._widened_at = 0.0  # when that number last rose

    def __len__(self) -> int:
        return len(self.waiting) + len(self._offers)

    @property
    def has_more(self) -> bool:
        """Further offers will follow as workers take those that have been made."""
        return bool(self.waiting and self._offers)

    @property
    def supply(self) -> float:
        """The seconds for which the offers will last."""
        return len(self._offers) / self.rate if self.rate > 1 else 0.0

    def oldest(self, now: float) -> float:
        """The longest that any client that is still there has waited."""
        offered = self._offers[0].since if self._offers and not self._offers[0].left else now
        return now - min(offered, next((each.since for each in self.waiting if not each.left), now))

    def add(self, client: Client) -> None:
        client.since = monotonic()
        client.left = client.spared = False
        if not self.waiting:
            if len(self._offers) >= self._room:
                self.recount()
            if len(self._offers) < self._room and self._offer(client):
                return
        self.waiting.append(client)

    def recount(self) -> None:
        if offers := self._offers:
            taken = len(offers) - descriptors.unread_bytes(self.workers_end.fileno()) // OFFER.size
            self._taken += taken
            for _ in range(taken):
                offers.popleft()

    def advance(self, now: float) -> bool:
        """Make as many offers as are due. True if workers have taken any since this was last called."""
        self.recount()
        taken, self._taken = self._taken, 0
        self.rate = max(taken / max(now - self._measured_at, 0.001), self.rate * _FADING)
        self._measured_at = now
        in_order = self.overload.regime is Regime.IN_ORDER
        self._room = min((self.lanes if in_order else 1) + int(_SUPPLY * self.rate), _MOST_OFFERS)
        waiting = self.waiting
        while waiting and len(self._offers) < self._room:
            # A request that must be run although its client has left is no sign of patience.
            oldest = waiting[0]
            at = (
                0 if in_order or (not oldest.left and self.overload.serves_oldest(now - oldest.since)) else -1
            )
            if not self._offer(waiting[at]):
                break
            del waiting[at]
        return bool(taken)

    def _offer(self, client: Client) -> bool:
        ticket = next(self._tickets)
        try:
            self._ours.sendmsg(
                [OFFER.pack(ticket, client.listener, client.since)], descriptors.pack_one(client.fd)
            )
        except OSError as error:
            if error.errno not in descriptors.TRY_LATER:
                raise
            shortage.note_failure_to_pass(error)
            return False
        client.ticket = ticket
        self.lent[ticket] = client
        self._offers.append(client)
        return True

    # Refusing

    def review(self, now: float, max_queue: int, timeout: float) -> None:
        """Refuse whatever should wait no longer. Call `advance` afterwards."""
        self.recount()
        self._count_running(now)
        if self.oldest(now) < min(_SHORT_WAIT, timeout) and not (
            self.overload.patience or (self.waiting and self.waiting[0].left)
        ):
            return
        offers = [each for each in self._offers if self.lent.get(each.ticket) is each]
        watched = [
            each
            for each in (*offers, *self.waiting)
            if not each.left and now - each.since > refusals.LEAST_WAIT
        ]
        gone = refusals.departed(each.fd for each in watched)
        spoilt = any(each.fd in gone or now - each.since > timeout for each in offers)
        if not self.ended and (spoilt or len(offers) > max_queue or self._is_stale(offers)):
            self._recall()
        departures = [each for each in self.waiting if each.fd in gone]
        for client in departures:
            client.left = True
        oldest = self.oldest(now)
        for client in departures:
            self.overload.note_departure(now, now - client.since, oldest)
        self.overload.review(now, oldest)
        self._weed(now, timeout, {each for each in departures if refusals.is_abandoned(each.fd)})
        if len(self) > max_queue and self.overload.overflows(now, min(oldest, now - self._widened_at)):
            self._trim(len(self) - max_queue)

    def _count_running(self, now: float) -> None:
        """While async workers run more and more at once they have not reached their limit, however long the queue."""
        running = len(self.lent) - len(self._offers)
        if running > self._most_running or self.oldest(now) < _SHORT_WAIT:
            self._most_running, self._widened_at = running, now

    def _is_stale(self, offers: list[Client]) -> bool:
        """The newest should go first, and these no longer are. A slow handler needs all the patience that is left."""
        if self.overload.regime is Regime.IN_ORDER or not offers:
            return False
        newest = max(each.since for each in (*offers, *self.waiting))
        return newest - offers[0].since > _STALE

    def note_abandoned(self, client: Client) -> None:
        """A worker has found that the client of an offer had left."""
        now = monotonic()
        self.recount()
        self.overload.note_departure(now, now - client.since, self.oldest(now))
        self._refuse(client, Cause.CLIENT_LEFT)

    def _weed(self, now: float, timeout: float, abandoned: set[Client]) -> None:
        overload, longest = self.overload, self.overload.longest_wait
        candidates, self.waiting = self.waiting, deque()
        for client in candidates:
            waited = now - client.since
            if waited > longest and not (client.spared or client.left):
                client.spared = not self.sheds or overload.spares(now)
            if client in abandoned:
                self._refuse(client, Cause.CLIENT_LEFT)
            elif waited > timeout:
                self._refuse(client, Cause.QUEUE_TIMEOUT)
            elif waited > longest and (client.left or not client.spared):
                self._refuse(client, Cause.OVERLOADED)
            else:
                self.waiting.append(client)

    def _trim(self, excess: int) -> None:
        """Refuse those that would have been served last."""
        in_order = self.overload.regime is Regime.IN_ORDER
        last_first = (
            reversed(self.waiting) if in_order else (each for each in self.waiting if not each.spared)
        )
        refused = dict.fromkeys(itertools.islice(last_first, excess))
        self.waiting = deque(each for each in self.waiting if each not in refused)
        for client in refused:
            self._refuse(client, Cause.QUEUE_FULL)

    def _recall(self) -> None:
        """Take back the offers that no worker has taken, by pulling them as a worker would."""
        recalled = []
        with suppress(BlockingIOError):
            while offer := self._pull():
                recalled.append(self.lent.pop(OFFER.unpack(offer)[0]))
        self._offers.clear()
        if recalled:
            self.waiting = deque(sorted((*recalled, *self.waiting), key=lambda each: each.since))

    def _pull(self) -> bytes:
        """Empty at the queue's end."""
        offer, ancillary, _, _ = self.workers_end.recvmsg(
            OFFER.size, descriptors.ROOM_FOR_ONE, descriptors.RECEIVE_FLAGS
        )
        descriptors.close_all(descriptors.unpack(ancillary))
        return offer

    def take_all(self) -> list[Client]:
        self._recall()
        taken, self.waiting = list(self.waiting), deque()
        return taken

    # Stopping

    def end_if_empty(self) -> None:
        """Let workers read end-of-file after what is in the socket."""
        if not (self.waiting or self.ended):
            self.ended = True
            self._ours.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Call `take_all` first."""
        descriptors.close_all(each.fd for each in self.lent.values())
        self._ours.close()
        self.workers_end.close()
