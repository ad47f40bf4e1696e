"""The reactor inside an asyncio loop, which watches the reactor's poller as one descriptor.

So connections run the same code under both loops, and moving one to another worker involves no transport.
"""

import asyncio
from time import monotonic

from prefork.process.reactor import Callback, Cancellable, Reactor


class NestedReactor(Reactor):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.loop = loop
        loop.add_reader(self.fileno(), self._on_events)

    def _on_events(self) -> None:
        began = monotonic()
        self.dispatch()
        self.dispatching += monotonic() - began

    def call_soon(self, callback: Callback) -> None:
        self.loop.call_soon(callback)

    def call_later(self, delay: float, callback: Callback) -> Cancellable:
        return self.loop.call_later(delay, callback)
