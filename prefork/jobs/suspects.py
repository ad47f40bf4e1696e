"""Where a worker with threads keeps the suspects that it has claimed, until each can run alone.

It claims nothing while one waits or runs, so its other jobs come to an end. That may take long, so
those that have waited a while are offered to other workers, and claimed again if none takes them.
"""

from collections import Counter
from collections.abc import Mapping

from prefork.jobs.model import Claim, Limit
from prefork.jobs.stores.base import POLL

HOLD = 2.0
"""Seconds for which a suspect waits. They double when it comes back, or busy workers might pass it on for ever."""

OFFER = 2 * POLL
"""Seconds that an idle worker is given to take it."""


class WaitingRoom:
    """`claims` has the monotonic time until which each is held, in the order of the queue."""

    def __init__(self, limits: Mapping[str, Limit]) -> None:
        self.claims: dict[Claim, float] = {}
        self._limits = limits
        self._offers: Counter[str] = Counter()  # by job, since a suspect last had its turn here
        self._offered_until = 0.0

    def admit(self, claim: Claim, now: float) -> None:
        self.claims[claim] = now + HOLD * 2 ** self._offers[claim.id]

    def discharge(self, claim: Claim) -> None:
        """It has had its turn."""
        del self.claims[claim]
        self._offers.clear()

    def can_hand_back(self, claim: Claim) -> bool:
        """Under a rate each claim uses up a start, so a job that was passed round might never get to run."""
        return not self._limits.get(claim.task, Limit()).interval

    def offer(self, now: float, leaving: bool) -> list[Claim]:
        """Take out those that are to be handed back."""
        due = [c for c, until in self.claims.items() if leaving or (now >= until and self.can_hand_back(c))]
        for claim in due:
            del self.claims[claim]
            self._offers[claim.id] += 1
            self._offered_until = now + OFFER
        return due

    def is_offering(self, now: float) -> bool:
        return now < self._offered_until
