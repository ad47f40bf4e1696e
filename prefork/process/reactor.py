"""A bare event loop: descriptors, timers and deferred calls, with no asyncio in sight.

A descriptor may be closed and its number reused within one batch of events, so every callback must tolerate
an event that is not its own. Only `call_from_thread` may be called from another thread or a signal handler.
"""

import heapq
import itertools
import os
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from prefork.process.poller import READ, Poller, descriptor_of, new_poller

Callback = Callable[[], object]


class Cancellable(Protocol):
    def cancel(self) -> None: ...


class _Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callback) -> None:
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class Reactor:
    def __init__(self, poller: Poller | None = None) -> None:
        self._poller = poller or new_poller()
        self._watchers: dict[int, Callable[[int], object]] = {}
        self._timers: list[tuple[float, int, _Timer]] = []
        self._order = itertools.count()
        self._soon: deque[Callback] = deque()
        self._posted: deque[Callback] = deque()
        self._stopped = False
        self.dispatching = 0.0  # seconds in callbacks; counted only inside another loop
        self._wake_reader, self.wake_fd = os.pipe()
        os.set_blocking(self._wake_reader, False)
        os.set_blocking(self.wake_fd, False)
        self.watch(self._wake_reader, READ, self._on_wake)

    def fileno(self) -> int:
        """Readable when there are events. Without epoll only for `call_from_thread`, so never wait on it for long."""
        return descriptor_of(self._poller) or self._wake_reader

    def watch(self, fd: int, mask: int, callback: Callable[[int], object]) -> None:
        """Call `callback(events)` while `fd` is ready. Replaces any earlier watch on it."""
        if fd in self._watchers:
            self._poller.modify(fd, mask)
        else:
            self._poller.register(fd, mask)
        self._watchers[fd] = callback

    def unwatch(self, fd: int) -> None:
        """Call this before closing: while another process has a copy, close() leaves the watch in place."""
        if self._watchers.pop(fd, None) is not None:
            self._poller.unregister(fd)

    def forget_watches(self) -> None:
        """For a forked child, which shares the poller with its parent and so must not change it."""
        self._watchers.clear()

    def call_soon(self, callback: Callback) -> None:
        self._soon.append(callback)

    def call_later(self, delay: float, callback: Callback) -> Cancellable:
        timer = _Timer(callback)
        heapq.heappush(self._timers, (monotonic() + delay, next(self._order), timer))
        return timer

    def call_from_thread(self, callback: Callback) -> None:
        self._posted.append(callback)
        try:
            os.write(self.wake_fd, b"\0")
        except OSError:
            pass  # The pipe is full, so the loop will wake; or the loop is closed.

    def run(self) -> None:
        while not self._stopped:
            self.turn()

    def stop(self) -> None:
        self._stopped = True

    def turn(self, limit: float = 3600) -> None:
        """Wait up to `limit` seconds for something to do, and do it."""
        timers, soon = self._timers, self._soon
        if soon:
            limit = 0
        elif timers and (wait := timers[0][0] - monotonic()) < limit:
            limit = wait if wait > 0 else 0
        self.dispatch(limit)
        if soon:
            for _ in range(len(soon)):
                soon.popleft()()
        now = monotonic()
        while timers and timers[0][0] <= now:
            if callback := heapq.heappop(timers)[2].callback:
                callback()

    def dispatch(self, timeout: float = 0) -> None:
        watchers = self._watchers
        for fd, events in self._poller.poll(timeout):
            if fd in watchers:
                watchers[fd](events)

    def close(self) -> None:
        wake_fd, self.wake_fd = self.wake_fd, -1
        self._poller.close()
        os.close(self._wake_reader)
        os.close(wake_fd)

    def _on_wake(self, _events: int) -> None:
        try:
            os.read(self._wake_reader, 4096)
        except BlockingIOError:
            pass
        for _ in range(len(self._posted)):
            self._posted.popleft()()
