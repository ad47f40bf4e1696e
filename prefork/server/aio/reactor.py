"""The reactor inside an asyncio loop, which watches the reactor's poller as one descriptor.

So connections run the same code under both loops, and moving one to another worker involves no transport.
"""

import asyncio

from prefork.process.reactor import Callback, Cancellable, Reactor


class NestedReactor(Reactor):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.loop = loop
        loop.add_reader(self.fileno(), self.dispatch)

    def call_soon(self, callback: Callback) -> None:
        self.loop.call_soon(callback)

    def call_later(self, delay: float, callback: Callback) -> Cancellable:
        return self.loop.call_later(delay, callback)
