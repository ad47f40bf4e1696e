"""Shared memory in which workers say what they are doing, so that nobody has to ask them.

Each worker has a `Scoreboard`, with one `LanePage` for each thread that serves. Cells are aligned words with a
single writer, and times come from `time.monotonic`, which all processes share.
"""

import mmap
import struct
from bisect import bisect_left
from functools import partial
from time import monotonic

# Upper bounds, in seconds, of the histograms' buckets. One more bucket takes the rest.
BOUNDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)

# LanePage.times
BEAT = 0  # when the lane last claimed a connection: its lease on the clean ones
PULSE = 1  # the lane has shown life up to this time
SPENT = 2  # seconds in requests, summed
QUEUED = 3  # seconds that requests waited in the ready queue, summed
BUSY_SINCE = 4  # for work that is not HTTP; 0 when idle

# LanePage.counts
TOP = 0  # one more than the highest descriptor in the loan table
REVOKED = 1  # how often the master has taken loans back (the master writes this one)
ESCROW = 2  # the descriptor of the connection that is in escrow
THREAD = 3  # as `threading.get_ident` and faulthandler know it
FINISHED = 4  # the lane has drained
HELD = 5  # open connections
TASKS = 6  # finished work that is not HTTP
AWAITS = 7  # its requests overlap, so their time is not the lane's

# Scoreboard.orders, which the master writes
CUTOFF = 0  # when a draining worker must cut what is left; 0 until it is told to drain
DOOMED = 1  # SIGTERM means die now, not drain
FINAL = 2  # the whole server is stopping, so there is nobody to give connections to
STUCK_SINCE = 3  # a lane that has shown no life since this time has been given up on
FLOODED = 7  # the id of a worker that this one's messages have filled up, or 0

_LABEL = struct.Struct("240s")
_HEADER = 64
_FIXED = 8192


class LanePage:
    def __init__(self, memory: mmap.mmap, offset: int, capacity: int) -> None:
        self.memory = memory
        self.offset = offset
        self.capacity = capacity
        view = memoryview(memory)[offset:]
        self.times = view[0:64].cast("d")
        self.counts = view[64:128].cast("Q")
        self.inbox = view[128:152]  # the kernel delivers ready-queue records here
        self._label = view[160:400]
        self.publish = partial(_LABEL.pack_into, self._label, 0)  # say which request is running
        self.refusals = view[400:512].cast("Q")  # by cause, as `lending.refusals` numbers them
        self.latency = view[512:768].cast("Q")[: len(BOUNDS) + 1]
        self.queue_time = view[768:1024].cast("Q")[: len(BOUNDS) + 1]
        self.statuses = view[1024:5824].cast("Q")  # responses, indexed by status code
        self.states = view[_FIXED : _FIXED + capacity]  # the loan table, indexed by descriptor
        self.tickets = view[_FIXED + capacity : _FIXED + 9 * capacity].cast("Q")

    @property
    def label(self) -> str:
        """The request or job that began last, without its query string, which may hold secrets."""
        text = bytes(self._label).rstrip(b"\0").decode(errors="replace")
        return text.partition("?")[0].removesuffix(" HTTP/1.1").removesuffix(" HTTP/1.0")

    @property
    def handled(self) -> int:
        return sum(self.latency) + self.counts[TASKS]

    @property
    def last_alive(self) -> float:
        return max(self.times[BEAT], self.times[PULSE])

    def table(self) -> bytes:
        """A copy of the part of `states` that has been used."""
        return bytes(self.states[: self.counts[TOP]])

    def note_queue_time(self, seconds: float) -> None:
        self.queue_time[bisect_left(BOUNDS, seconds)] += 1
        self.times[QUEUED] += seconds

    def begin_task(self, label: str) -> None:
        self.publish(label.encode(errors="replace"))
        self.times[BUSY_SINCE] = monotonic()

    def end_task(self) -> None:
        self.times[SPENT] += monotonic() - self.times[BUSY_SINCE]
        self.times[BUSY_SINCE] = 0
        self.counts[TASKS] += 1

    def forget_requests(self) -> None:
        self.times[SPENT] = 0
        for cells in (self.latency, self.statuses):
            cells.cast("B")[:] = bytes(cells.nbytes)


class Scoreboard:
    def __init__(self, fd: int, lanes: int, capacity: int) -> None:
        """Map the file `fd`, which stays the caller's to close."""
        capacity += -capacity % 8
        stride = _FIXED + 9 * capacity
        memory = mmap.mmap(fd, self.size(lanes, capacity))
        self.fd = fd
        self.orders = memoryview(memory)[:_HEADER].cast("d")
        self.lanes = [LanePage(memory, _HEADER + index * stride, capacity) for index in range(lanes)]

    @staticmethod
    def size(lanes: int, capacity: int) -> int:
        return _HEADER + lanes * (_FIXED + 9 * (capacity + -capacity % 8))

    @property
    def handled(self) -> int:
        return sum(lane.handled for lane in self.lanes)
