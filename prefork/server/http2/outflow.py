"""When the frames of a connection's answers go, and in what order.

All that is written in one turn of the reactor goes in one call, at the end of that turn. A body is made into
frames only while the socket keeps up, a frame from each stream in turn. So a large answer never gets far ahead
of a small one, and what a stream has not sent is still its own to drop.
"""

import errno
import os
from collections import deque
from collections.abc import Callable
from typing import Protocol

from prefork.http.h2.frames import MAX_PAYLOAD
from prefork.http.h2.streams import Stream, Streams
from prefork.net.backlog import FileRange
from prefork.server.transport import Transport

_TURN = 256 << 10  # of bodies, in one turn of the reactor
_MOST_UNREAD = (
    1 << 20
)  # Heads and acknowledgements need no window, so beyond this the client is not listened to.


class Outbox:
    """What has been written on one stream and not yet sent."""

    __slots__ = ("items",)

    def __init__(self) -> None:
        self.items: deque[memoryview | FileRange] = deque()

    def take(self, most: int) -> bytes | memoryview:
        """Raises OSError if a file cannot be read."""
        item = self.items[0]
        if isinstance(item, memoryview):
            if len(item) <= most:
                self.items.popleft()
            else:
                self.items[0] = item[most:]
            return item[:most]
        if not (piece := os.pread(item.fd, min(item.left, most), item.offset)):
            raise OSError(errno.EIO, "The file shrank while it was being sent")
        item.offset += len(piece)
        item.left -= len(piece)
        if not item.left:
            self.items.popleft()
            item.close()
        return piece

    def close(self) -> None:
        while self.items:
            if isinstance(item := self.items.pop(), FileRange):
                item.close()


class Sender(Protocol):
    stream: Stream

    def send_frame(self, most: int) -> None:
        """It is this stream's turn. To have another it must call `Outflow.enqueue` again."""


class Outflow:
    """`on_sent` is called at the end of each turn in which something happened."""

    __slots__ = ("_due", "_left", "_on_sent", "_streams", "_transport", "moved", "waiting")

    def __init__(self, transport: Transport, streams: Streams, on_sent: Callable[[], None]) -> None:
        self.waiting: dict[int, Sender] = {}  # for the socket, or the connection's window; first come first
        self.moved = 0  # bytes that had to wait
        self._transport = transport
        self._streams = streams
        self._on_sent: Callable[[], None] | None = on_sent
        self._due = False
        self._left = _TURN

    def admits(self, stream: Stream, size: int) -> bool:
        """Whether this much may go at once, as one frame. If so, it is taken to have gone."""
        if size > MAX_PAYLOAD or size > stream.window or size > self._streams.window or size > self._left:
            return not size
        self._left -= size
        return self._transport.backlog is None or not size

    def enqueue(self, sender: Sender) -> None:
        if sender.stream.window > 0:
            self.waiting[sender.stream.id] = sender

    def flush_soon(self) -> None:
        if not self._due:
            self._due = True
            self._transport.reactor.call_soon(self.flush)

    def flush(self) -> None:
        transport, streams, on_sent = self._transport, self._streams, self._on_sent
        if on_sent is None:
            return
        self._due = True  # Whatever is written meanwhile goes too.
        if self.waiting and transport.backlog is None:
            self._take_turns()
        self._due, self._left = False, _TURN
        self.send_output()
        if transport.backlog is not None:
            transport.set_reading(transport.backlog.size < _MOST_UNREAD)
        elif not transport.reading:
            transport.set_reading(True)
        if self.waiting and streams.window > 0 and transport.backlog is None:
            self.flush_soon()
        if not transport.closed:
            on_sent()

    def send_output(self) -> None:
        if (output := self._streams.output) and not self._transport.closed:
            data = b"".join(output)
            output.clear()
            self._transport.send(data)

    def _take_turns(self) -> None:
        streams, waiting, before = self._streams, self.waiting, self._streams.window
        for _ in range(_TURN // 1024):  # A bound on time too, should the frames be small.
            if not waiting or streams.window <= 0 or before - streams.window >= _TURN:
                break
            sender = waiting.pop(next(iter(waiting)))
            if sender.stream.window > 0:  # SETTINGS can shrink it.
                sender.send_frame(min(sender.stream.window, streams.window, MAX_PAYLOAD))
        self.moved += before - streams.window

    def close(self) -> None:
        self._on_sent = None
        self.waiting.clear()
