"""What one connection may cost. docs/http2.md states each of these, and what a client sees beyond it."""

from prefork.http.h2.frames import Code, ConnectionFault

MAX_STREAMS = 128

MAX_HEAD = 64 << 10  # of names and values; a larger head gets 431
MAX_BLOCK = 128 << 10  # of a head, packed or unpacked; beyond this it is not even decoded
MAX_FIELDS = 1000
MAX_HEADS = 2 << 20  # of all the open streams together, since HPACK lets a few bytes repeat a large head
FIELD_WEIGHT = 128  # what each field counts towards that, besides its text

MAX_WINDOW = 1 << 20  # the window of an upload grows to this, for as long as the app keeps up
SPARE_WINDOW = 4 << 20  # by how much a connection's windows may grow, in all

LINGER = 2.0  # for how long a client that has been answered may pause in a body that nobody wants

BURST = 1000  # of resets, and of frames that carry nothing
RATE = 100  # of each, a second
MOST_EARNED = 100_000  # of the latter: a client may be this far behind in acknowledging small frames


class Allowance:
    """A token bucket for what costs the server work and is no request. Time refills it, and so does real work."""

    __slots__ = ("_most", "_refilled", "_what", "left")

    def __init__(self, what: str, most: int = BURST) -> None:
        self.left: float = BURST  # Add to this freely: it is capped at `most` when it is spent.
        self._most = most
        self._what = what
        self._refilled = 0.0

    def spend(self, now: float, cost: int = 1) -> None:
        refilled = min(self.left + (now - self._refilled) * RATE, BURST)
        self.left = max(refilled, min(self.left, self._most)) - cost
        self._refilled = now
        if self.left < 0:
            raise ConnectionFault(
                Code.ENHANCE_YOUR_CALM,
                f"Too many {self._what}: the limit is {BURST}, and then {RATE} a second.",
            )
