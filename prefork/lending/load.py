"""How hard a lane is working, and so whether it keeps its loans and how fast it takes more.

Keeping a connection between requests spares the master, but its next request cannot go elsewhere without a wait.
So a lane keeps loans only while its handlers are quick, and a round of all that it holds is short.

A synchronous lane takes a request only when it has finished the last. An event loop looks free whenever its
requests are awaiting, although their work is still to come. So it books each request at the mean cost of the
recent ones, and takes no more while it is booked too far ahead. The rest wait where any worker can take them.
Work that waits for something other than the loop is the concern of `inner_queue`.
"""

import math
from collections.abc import Callable
from time import monotonic, thread_time
from typing import NamedTuple

from prefork.lending.borrower import Seat
from prefork.lending.inner_queue import InnerQueue
from prefork.process.reactor import Reactor
from prefork.process.roster import ABSENT, STRAIN
from prefork.process.scoreboard import HELD, SPENT

# Above this mean, passing each request through the master adds little, and evens out the waiting. It doubles with
# each step of the master's strain, so that the master steps aside before it becomes the limit.
SLOW_HANDLER = 0.0007
_LONGEST_ROUND = 0.25
_FADING = 0.75  # the weight that earlier reviews keep at each new one
_QUICK_FADING = 0.4  # when requests pile up and leave the loop idle, so that they are not like the last
_SATURATED = 0.9  # the share of its time in which a lane that has too much is busy
_LATE = 0.05  # or how late its timers are
_FEW = 2  # connections, which are not to blame for that
_BLOCKING_CALL = 0.004  # nor are requests that move faster than this
_WARY_FOR = 5.0


class _Booking(NamedTuple):
    ahead: float  # the seconds of work that a loop may have booked
    most_each: float  # a cap on one request's cost, since the mean includes whatever else the loop does


_CALM, _WARY = _Booking(1.0, 0.025), _Booking(0.1, 0.25)
_HASTE = 1.1  # book a little less than the cost, so that the loop is not left idle


class _Reading(NamedTuple):
    time: float
    taken: int
    handled: int
    in_the_way: float  # seconds for which requests kept others waiting
    cpu: float


class Load:
    """`in_hand(age)` counts the lane's requests that are unanswered after at least that long."""

    def __init__(
        self, seat: Seat, lane: int, reactor: Reactor, blocking: bool, in_hand: Callable[[float], int]
    ) -> None:
        self.inner_queue = InnerQueue(in_hand)
        self._in_hand = in_hand
        self.keeps_loans = lane == 0  # Other threads would only contend for the GIL.
        self.mean_cost = 0.0  # how long a request has lately kept others waiting
        self.busy = 0.0  # the share of the time between the last two reviews
        self.held = 0  # connections
        self._seat = seat
        self._page = seat.board.lanes[lane]
        self._first = lane == 0
        self._reactor = reactor
        self._blocking = blocking
        self._taking = self._leaving = False
        self._taken = 0
        self._last = self._read()
        self._requests = self._halves = self._cost = 0.0  # recent sums, fading
        self._booked_until = self._wary_until = 0.0

    def open(self) -> None:
        self._taking = True
        self.publish(self.held)

    def leave(self) -> None:
        self._leaving, self._taking, self.keeps_loans = True, False, False
        self.publish(self.held)

    def publish(self, held: int) -> None:
        self.held = self._page.counts[HELD] = held
        if self._first:
            roster, seat = self._seat.roster, self._seat.number
            roster.loads[seat] = held if self._taking else ABSENT
            roster.sharing[seat] = not self.keeps_loans

    def surplus(self) -> int:
        """How many more connections this lane holds than the least loaded of the pool."""
        return self.held - self._seat.roster.lightest()

    def review(self, lateness: float = 0.0) -> None:
        """Learn from what has happened since the last review, which came this much later than was planned."""
        before, self._last = self._last, self._read()
        since = _Reading(*(new - old for new, old in zip(self._last, before, strict=True)))  # type: ignore[arg-type]
        cost = since.in_the_way if self._blocking else max(since.in_the_way, since.cpu)
        crawling = self.held > _FEW and max(since.taken, since.handled) * _BLOCKING_CALL < since.time
        if lateness > _LATE and crawling and not self._blocking:
            cost = since.time  # Blocking calls and waits for the GIL hold the loop up, but use no CPU.
        self.busy = max(cost, since.cpu) / max(since.time, 1e-6)
        if self.busy > _SATURATED or lateness > _LATE:
            self._wary_until = self._last.time + _WARY_FOR
        if since.handled > 0 or since.taken:
            merely_awaiting = self.busy < 0.5 and since.taken > 2 * since.handled and not self._blocking
            fading = _QUICK_FADING if merely_awaiting else _FADING
            self._cost = self._cost * fading + cost
            self._requests = self._requests * fading + max(since.handled, 0)
            # A request's work may come at its start or at its end, so each counts for half.
            self._halves = self._halves * fading + (max(since.taken, 0) + max(since.handled, 0)) / 2
        if not self._blocking:
            self.inner_queue.review(self._last.time, max(since.handled, 0))
        if since.handled > 0:
            self.mean_cost = self._cost / self._requests
            quick = self.mean_cost < SLOW_HANDLER * 2 ** self._seat.roster.flags[STRAIN]
            overfull = self.busy > _SATURATED and self.held * self.mean_cost > _LONGEST_ROUND
            capped = self.inner_queue.cap < math.inf  # A request on a kept loan could not be made to wait.
            self.keeps_loans = self._first and quick and not (overfull or capped or self._leaving)

    def is_at_cap(self, now: float) -> bool:
        if self.held < self.inner_queue.cap or self._in_hand(0) < self.inner_queue.cap:
            return False
        self.inner_queue.note_cap_reached(now)
        return True

    def book(self, now: float) -> float:
        """A request has been taken. Returns how long to wait before taking another."""
        self._taken += 1
        if self._blocking or self.keeps_loans or not self._halves:
            return 0.0
        booking = _WARY if now < self._wary_until else _CALM
        cost = min(self._cost / self._halves, booking.most_each) / _HASTE
        # No more can be owed than the requests that are still in hand would cost.
        self._booked_until = min(max(self._booked_until, now) + cost, now + (self.held + 1) * cost)
        return self._booked_until - now - max(booking.ahead, 2 * cost)

    def _read(self) -> _Reading:
        # While an async request awaits, it is in nobody's way.
        in_the_way = self._page.times[SPENT] if self._blocking else self._reactor.dispatching
        return _Reading(monotonic(), self._taken, self._page.handled, in_the_way, thread_time())
