"""Level-triggered readiness, in the shape of `select.epoll`. Where there is no epoll, poll(2) wears that shape."""

import math
import select
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from prefork.process import descriptors

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# The first three have these values for poll(2) too, on Linux, macOS and the BSDs.
READ = 0x001
WRITE = 0x004
BROKEN = 0x008 | 0x010  # reported whether asked for or not
PEER_CLOSED = 0x2000  # without epoll, reported only beside READ, and once nothing is left to read
EXCLUSIVE = 1 << 28  # wake one of the processes that wait, not all; without epoll, all wake


def has_epoll() -> bool:
    """An app can take it away: gevent's patches leave only a `poll`, which lets its greenlets run meanwhile."""
    return hasattr(select, "epoll")


class Poller(Protocol):
    def register(self, fd: int, mask: int, /) -> None: ...
    def modify(self, fd: int, mask: int, /) -> None: ...
    def unregister(self, fd: int, /) -> None: ...
    def poll(self, timeout: float, /) -> list[tuple[int, int]]: ...
    def close(self) -> None: ...


def new_poller() -> Poller:
    return select.epoll() if has_epoll() else PortablePoller()


def descriptor_of(poller: Poller) -> int | None:
    """One that is readable while there are events, if this kind of poller has one."""
    return poller.fileno() if has_epoll() and isinstance(poller, select.epoll) else None


class PortablePoller:
    """Each wait costs time for every descriptor that is watched, where epoll's costs it only for the ready ones."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._masks: dict[int, int] = {}

    def register(self, fd: int, mask: int) -> None:
        self._poll.register(fd, mask & (READ | WRITE))
        self._masks[fd] = mask

    def modify(self, fd: int, mask: int) -> None:
        self.register(fd, mask)

    def unregister(self, fd: int) -> None:
        if self._masks.pop(fd, None) is not None:
            self._poll.unregister(fd)

    def poll(self, timeout: float) -> list[tuple[int, int]]:
        ready = []
        for fd, events in self._poll.poll(None if timeout < 0 else math.ceil(timeout * 1000)):
            if events & select.POLLNVAL:
                self.unregister(fd)  # It has been closed, and epoll would have forgotten it.
                continue
            if events & READ and self._masks[fd] & PEER_CLOSED:
                with suppress(OSError):
                    events |= 0 if descriptors.unread_bytes(fd) else PEER_CLOSED
            ready.append((fd, events))
        return ready

    def close(self) -> None:
        self._masks.clear()


class PollerInLoop(PortablePoller):
    """It has no descriptor of its own for an asyncio loop to watch, so the loop watches each of those that it has.

    The loop only says that there is something. `poll` then says what, so flags and order are as without a loop.
    """

    def __init__(
        self,
        loop: "AbstractEventLoop",
        call_soon: Callable[[Callable[[], object]], object],
        on_events: Callable[[], object],
    ) -> None:
        super().__init__()
        self._loop = loop
        self._call_soon = call_soon
        self._on_events = on_events
        self._due = False

    def register(self, fd: int, mask: int) -> None:
        self.unregister(fd)  # After an error on a descriptor, uvloop can only start afresh with it.
        super().register(fd, mask)
        if mask & READ:
            self._loop.add_reader(fd, self._on_ready)
        if mask & WRITE:
            self._loop.add_writer(fd, self._on_ready)

    def unregister(self, fd: int) -> None:
        mask = self._masks.get(fd, 0)
        super().unregister(fd)
        if mask & READ:
            self._loop.remove_reader(fd)
        if mask & WRITE:
            self._loop.remove_writer(fd)

    def close(self) -> None:
        for fd in list(self._masks):
            self.unregister(fd)

    def _on_ready(self) -> None:
        """However many descriptors are ready in one turn of the loop, one `poll` serves them all."""
        if not self._due:
            self._due = True
            self._call_soon(self._report)

    def _report(self) -> None:
        self._due = False
        self._on_events()
