"""When a client has been too slow.

Only time in which the lane was attending counts against a client: while a synchronous app ran, nobody was reading.
"""

MIN_RATE = 500  # bytes a second


class Pace:
    """How many seconds a client has fallen behind, in one request."""

    __slots__ = ("_debt", "_limit")

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._debt = 0.0

    def charge(self, attended: float, moved: int = 0) -> bool:
        """It has moved this many bytes in this many seconds. True if it now owes too much."""
        # Credit carries over, because a slow reader's window opens in large steps.
        self._debt = max(self._debt + attended - moved / MIN_RATE, -self._limit)
        return self._debt >= self._limit

    def forgive(self) -> None:
        self._debt = 0.0
