"""The reactor inside an asyncio loop, which watches the reactor's epoll as one descriptor.

So connections run the same code under both loops, and moving one to another worker involves no transport.
"""

import asyncio
from contextvars import copy_context
from time import monotonic

from prefork.process.poller import PollerInLoop, has_epoll
from prefork.process.reactor import Callback, Cancellable, Reactor


class NestedReactor(Reactor):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(None if has_epoll() else PollerInLoop(loop, self.call_soon, self._on_events))
        self.loop = loop
        # A callback gets a copy of this, and not the variables of the request that happened to schedule it.
        self._context = copy_context()
        if not has_epoll():
            return
        if isinstance(loop, asyncio.BaseEventLoop):
            # nest_asyncio can run such a loop from inside a request, and a reader cannot be entered twice.
            loop.add_reader(self.fileno(), self.call_soon, self._on_events)
        else:
            loop.add_reader(self.fileno(), self._on_events)

    def _on_events(self) -> None:
        began = monotonic()
        self.dispatch()
        self.dispatching += monotonic() - began

    def call_soon(self, callback: Callback) -> None:
        self.loop.call_soon(callback, context=self._context.copy())

    def call_later(self, delay: float, callback: Callback) -> Cancellable:
        return self.loop.call_later(delay, callback, context=self._context.copy())
