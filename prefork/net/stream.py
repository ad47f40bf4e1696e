"""A socket on a reactor, to which writing never blocks and never fails: a broken one just closes."""

import select
import socket
from functools import partial
from time import monotonic

from prefork.log import logger
from prefork.net.backlog import Backlog, FileRange
from prefork.net.space import Holding, Space
from prefork.process.poller import BROKEN, READ, WRITE
from prefork.process.reactor import Reactor

_FAST_READER = 1e9  # bytes a second; waiting for such a client is cheaper than spilling
_MOST_PATIENCE = 0.02
_LOOK_FOR_ROOM = 0.02  # how often a writer that has to wait looks again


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

    def while_waiting(self) -> None:
        """Called again and again while a synchronous writer is kept waiting for room."""

    def on_evicted(self, why: str) -> None:
        logger.warning("Dropping a client that reads too slowly: %s.", why)
        if self._space:
            self._space.count_refusal()
        self.close()

    def send(self, data: bytes) -> None:
        sent = 0
        if self.backlog is None:
            try:
                if (sent := self.sock.send(data)) == len(data):
                    return
            except BlockingIOError:
                pass
            except OSError:
                return self.close()
        self.keep(memoryview(data)[sent:])

    def send_together(self, *pieces: bytes, flags: int = 0) -> None:
        """In one call if possible, with no copying: a head that travels alone wakes the client for nothing."""
        sent = 0
        if self.backlog is None:
            try:
                sent = self.sock.sendmsg(pieces, (), flags)
            except OSError:
                pass  # `send` will meet the same error, and deal with it.
        for piece in pieces:
            if sent <= 0 and piece:
                self.send(piece)
            elif 0 < sent < len(piece):
                self.keep(memoryview(piece)[sent:])
            sent -= len(piece)

    def keep(self, item: memoryview | FileRange) -> None:
        """Put `item` at the end of the backlog."""
        space = self._space
        if self.closed:
            return item.close() if isinstance(item, FileRange) else None
        if self.backlog is None:
            evict = partial(self.on_evicted, "others need its share of --max-spill")
            self.backlog = Backlog(Holding(space, evict) if space else None)
        self.backlog.add(item)
        if space or isinstance(item, FileRange):
            self._push()  # A synchronous writer does not return to the reactor between writes.
        if space and space.tight and isinstance(item, memoryview):
            self._wait_for_reader(space, len(item))
            self._spill(space)
        self.rewatch()

    def flush(self) -> None:
        if self.backlog:
            self._push()
            if self.backlog is None and not self.closed:
                self.rewatch()
                self.on_flushed()

    def take_moved(self) -> int:
        moved, self.moved = self.moved, 0
        return moved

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
        self._drop_backlog()

    def _drop_backlog(self) -> None:
        if self.backlog:
            self.backlog.close()
            self.backlog = None

    def _push(self) -> None:
        assert self.backlog
        try:
            self.moved += self.backlog.flush(self.sock)
        except OSError:
            self._drop_backlog()
            self.close()
        else:
            if not self.backlog.size:
                self._drop_backlog()

    def _wait_for_reader(self, space: Space, size: int) -> None:
        self._patience = min(self._patience + size / _FAST_READER, _MOST_PATIENCE)
        while self.backlog and space.tight and self._patience > 0:
            began = monotonic()
            self.poll(WRITE, self._patience)
            self._patience -= monotonic() - began
            self._push()

    def _spill(self, space: Space) -> None:
        """With no room on disk, the writer waits until the reader catches up or somebody is evicted."""
        try:
            while self.backlog and space.tight and not self.backlog.spill_last():
                self.poll(WRITE, _LOOK_FOR_ROOM)
                self._push()
                self.while_waiting()
        except OSError as error:
            self.on_evicted(error.strerror or str(error))
