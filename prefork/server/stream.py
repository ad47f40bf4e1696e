"""A socket on a reactor, to which writing never blocks and never fails: a broken one just closes."""

import select
import socket
from time import monotonic

from prefork.log import logger
from prefork.process.poller import BROKEN, READ, WRITE
from prefork.process.reactor import Reactor
from prefork.server.backlog import WOULD_BLOCK, Backlog, FileRange
from prefork.server.space import Space

_FAST_READER = 1e9  # bytes a second; waiting for such a client is cheaper than spilling
_MOST_PATIENCE = 0.02


class Stream:
    """A subclass supplies `on_event`. `space` is for writers that cannot wait for `on_flushed`."""

    __slots__ = (
        "_mask", "_patience", "_space", "backlog", "closed", "fd", "moved", "reactor", "reading", "sock"
    )  # fmt: skip

    def __init__(self, reactor: Reactor, sock: socket.SocketType, space: Space | None = None) -> None:
        self.reactor = reactor
        self.sock = sock
        self.fd = sock.fileno()
        self.backlog: Backlog | None = None
        self.closed = False
        self.reading = True
        self.moved = 0  # bytes that had to be waited for
        self._space = space
        self._patience = 0.0
        self._mask = -1

    def on_event(self, events: int) -> None:
        raise NotImplementedError

    def on_flushed(self) -> None:
        """The backlog has emptied."""

    def send(self, data: bytes) -> None:
        sent = 0
        if self.backlog is None:
            try:
                sent = self.sock.send(data)
                while sent != len(data):  # TLS takes one record at a time
                    sent += self.sock.send(memoryview(data)[sent:])
                return
            except WOULD_BLOCK:
                pass
            except OSError:
                return self.close()
        self.keep(memoryview(data)[sent:])

    def keep(self, item: memoryview | FileRange) -> None:
        """Put `item` at the end of the backlog."""
        backlog = self.backlog = self.backlog or Backlog(self._space)
        backlog.add(item)
        if self._space or isinstance(item, FileRange):
            self._push()  # A synchronous writer does not return to the reactor between writes.
        if self._space and self._space.tight and isinstance(item, memoryview):
            self._wait_for_reader(len(item))
            if self.backlog and self._space.tight:
                self._spill(backlog)
        self.rewatch()

    def flush(self) -> None:
        if self.backlog:
            self._push()
            if self.backlog is None and not self.closed:
                self.rewatch()
                self.on_flushed()

    def set_reading(self, reading: bool) -> None:
        if reading != self.reading:
            self.reading = reading
            self.rewatch()

    def rewatch(self) -> None:
        mask = (READ if self.reading else 0) | (WRITE if self.backlog else 0)
        if mask != self._mask and not self.closed:
            self._mask = mask
            self.reactor.watch(self.fd, mask, self.on_event)

    def handle_other(self, events: int) -> bool:
        """Deal with an event that is more than READ. True if there is then something to read."""
        # Ask again: the event may be left over from an earlier holder of this descriptor's number.
        if events & BROKEN and self.poll(0) & BROKEN:
            self.close()
        elif events & WRITE:
            self.flush()
        return bool(events & READ) and self.reading and not self.closed

    def poll(self, events: int, timeout: float = 0) -> int:
        poller = select.poll()
        poller.register(self.fd, events)
        return sum(found for _, found in poller.poll(timeout * 1000))

    def close(self) -> None:
        if not self.closed:
            self.detach()
            self.sock.close()

    def detach(self) -> None:
        """Stop using the socket, and leave it open."""
        self.closed = True
        self.reactor.unwatch(self.fd)
        if self.backlog:
            self.backlog.close()
            self.backlog = None

    def _push(self) -> None:
        assert self.backlog
        try:
            self.moved += self.backlog.flush(self.sock)
        except OSError:
            self.backlog.close()
            self.backlog = None
            self.close()
        else:
            if not self.backlog.size:
                self.backlog = None

    def _wait_for_reader(self, size: int) -> None:
        assert self._space
        self._patience = min(self._patience + size / _FAST_READER, _MOST_PATIENCE)
        while self.backlog and self._space.tight and self._patience > 0:
            began = monotonic()
            self.poll(WRITE, self._patience)
            self._patience -= monotonic() - began
            self._push()

    def _spill(self, backlog: Backlog) -> None:
        try:
            backlog.spill_last()
        except OSError as error:
            logger.warning("Dropping a client that reads too slowly: %s.", error.strerror)
            self.close()
