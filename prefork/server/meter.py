"""Counting a lane's requests, in cells that the master reads when it is asked."""

from bisect import bisect_left
from collections.abc import Callable
from time import monotonic

from prefork.http.answer import Answer
from prefork.http.head import Head
from prefork.net.peer import Peer
from prefork.process.scoreboard import BOUNDS, SPENT, LanePage
from prefork.server.access import AccessLog

CLIENT_LEFT = 499  # as nginx counts a request whose client has gone before any answer

_QUICK = BOUNDS[0]


class Meter:
    """`on_slow` hears how long each request took that was not among the very quickest."""

    __slots__ = ("_access_log", "_latency", "_on_slow", "_statuses", "_times", "begin")

    def __init__(
        self, page: LanePage, access_log: AccessLog | None, on_slow: Callable[[float], object]
    ) -> None:
        self.begin = page.publish  # takes a request's line, for whoever asks what this lane is doing
        self._statuses, self._latency, self._times = page.statuses, page.latency, page.times
        self._access_log = access_log
        self._on_slow = on_slow

    def end(
        self, peer: Peer, head: Head | None, answer: Answer | None, status: int, size: int, began: float
    ) -> float:
        """Call this before a response's last bytes, so that a client never outruns the counts. Returns the time."""
        now = monotonic()
        took = now - began
        self._statuses[status] += 1
        self._times[SPENT] += took
        if took <= _QUICK:
            self._latency[0] += 1
        else:
            self._latency[bisect_left(BOUNDS, took)] += 1
            self._on_slow(took)
        if self._access_log is not None:
            self._access_log.record(peer, head, answer, status, size, took)
        return now
