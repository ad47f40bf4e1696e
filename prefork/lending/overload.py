"""In which order waiting requests are served, and when waiting is in vain. There is no I/O here, and no clock.

A queue that is served in order collapses under overload: it grows until each request is begun just as its client
gives up. But a long queue is no fault while its clients are content to wait. So the queue is judged by what they do:

    IN_ORDER       Nobody is refused.
        │ clients leave from the front of the queue, which shows their `patience`
        ▼
    NEWEST_FIRST   Nobody is refused. A client that has outlasted that patience has proved its own, and goes first.
        │ they go on leaving, and none outlasts it; or, from any regime, the queue goes on overflowing
        ▼
    SHEDDING       What has been passed over for a while is refused, but for a few that are spared as witnesses.

One that outlasts the patience ends the shedding. A calm queue, or a long time with no sign, restores the order.
"""

import math
from enum import Enum, auto

_LEAST_PATIENCE = 0.1  # A client that leaves sooner has changed its mind, and says nothing of the queue.
_SLACK = 0.1  # for the delay with which a departure is seen
_PRESUMED_PATIENCE = 15.0  # when the queue overflows before anyone has left
_SURE_DEPARTURES, _SURE_TIME = 5, 0.5
_BURST = 0.5  # A queue that moves faster than this may pass its limit.
_STANDING_OVERFLOW = 1.0
_CALM = 0.75  # Arrivals come in clumps, so even an overloaded queue is empty now and then.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.25, 1.0  # before a refusal, while shedding


class Regime(Enum):
    IN_ORDER = auto()
    NEWEST_FIRST = auto()
    SHEDDING = auto()


class Overload:
    """Wherever it is given, `oldest` is how long the first client in the queue that is still there has waited."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.regime = Regime.IN_ORDER
        self.patience = 0.0
        self._last_sign = self._full_since = self._full_at = self._spared_at = self._stood_at = -math.inf
        self._run = 0  # departures since a client last outlasted the patience
        self._run_began = 0.0

    def note_departure(self, now: float, waited: float, oldest: float) -> None:
        if waited < _LEAST_PATIENCE or (self.regime is Regime.IN_ORDER and waited < oldest - _SLACK):
            return
        self.patience, self._last_sign = max(self.patience, waited), now
        if not self._run:
            self._run_began = now
        self._run += 1
        if self._run >= _SURE_DEPARTURES and now - self._run_began >= _SURE_TIME:
            self.regime = Regime.SHEDDING
        elif self._run > 1 and self.regime is Regime.IN_ORDER:
            self.regime = Regime.NEWEST_FIRST

    def overflows(self, now: float, oldest: float) -> bool:
        """The queue is over its limit. True if the excess must be refused."""
        if now - self._full_at > _BURST:
            if oldest < _BURST:
                return False
            self._full_since = now
        self._full_at = now
        if now - self._full_since >= _STANDING_OVERFLOW:
            self.patience, self._last_sign = self.patience or _PRESUMED_PATIENCE, now
            self.regime = Regime.SHEDDING
        return True

    def review(self, now: float, oldest: float) -> None:
        if oldest > _LEAST_PATIENCE:
            self._stood_at = now
        calm = now - max(self._stood_at, self._last_sign) > _CALM
        if self.patience and (calm or now - self._last_sign > 2 * max(self.patience, 1)):
            self.reset()
        self.serves_oldest(oldest)

    def serves_oldest(self, oldest: float) -> bool:
        """Whether the next free worker gets the oldest request, or else the newest."""
        if oldest > 1.25 * self.patience + _SLACK:
            self._run = 0
            if self.regime is Regime.SHEDDING:
                self.regime = Regime.NEWEST_FIRST
            return True
        return self.regime is Regime.IN_ORDER

    @property
    def longest_wait(self) -> float:
        """After which a request is refused. It is short, so that little is left over when the overload ends."""
        if self.regime is not Regime.SHEDDING:
            return math.inf
        return min(max(self.patience / 2, _SHORTEST_WAIT), _LONGEST_WAIT)

    def spares(self, now: float) -> bool:
        """Whether the request that is about to be refused should stay as a witness."""
        if now - self._spared_at < self.patience / 2:
            return False
        self._spared_at = now
        return True
