"""What the program has asked the master to do, now or later.

Requests come from listeners, other threads and signal handlers, so none touches the supervisor where it is made.
They queue here, and the loop carries them out in order.
"""

import math
from collections import deque
from collections.abc import Callable
from inspect import iscoroutinefunction
from time import monotonic

from prefork.errors import PreforkError
from prefork.events import Emitter, Listener
from prefork.log import logger
from prefork.process.reactor import Callback, Cancellable, Reactor


class MasterEmitter(Emitter):
    def _add(self, event: str, listener: Listener) -> None:
        super()._add(event, _plain(listener))


class Agenda:
    """`settle` is called on the loop after each batch of requests."""

    def __init__(self, reactor: Reactor, settle: Callback) -> None:
        self.reactor = reactor
        self.timers: set[Timer] = set()
        self._settle = settle
        self._requests: deque[Callback] = deque()

    def add(self, request: Callback) -> None:
        self._requests.append(request)
        self.reactor.call_from_thread(self.carry_out)

    def carry_out(self) -> None:
        while self._requests:
            self._requests.popleft()()
        self._settle()


class Timer:
    """What `Cluster.after` and `Cluster.every` return."""

    def __init__(self, agenda: Agenda, seconds: float, function: Callable[[], object], repeats: bool) -> None:
        if not 0 <= seconds < math.inf or (repeats and not seconds):
            raise PreforkError(f"A timer cannot run {'every' if repeats else 'after'} {seconds} seconds.")
        self.repeats = repeats
        self._agenda = agenda
        self._seconds = seconds
        self._function = _plain(function)
        self._cancelled = False
        self._pending: Cancellable | None = None
        agenda.add(lambda: self._arm(monotonic() + seconds))

    def cancel(self) -> None:
        self._cancelled = True
        self._agenda.add(self._disarm)

    def _arm(self, due: float) -> None:
        self._agenda.timers.add(self)
        self._pending = self._agenda.reactor.call_later(due - monotonic(), lambda: self._fire(due))

    def _disarm(self) -> None:
        self._agenda.timers.discard(self)
        if self._pending:
            self._pending.cancel()

    def _fire(self, due: float) -> None:
        try:
            if not self._cancelled:
                self._function()
        except Exception:
            logger.exception("A timer's function has failed")
        if self.repeats:  # Beats that were missed are skipped, not made up for.
            self._arm(due + self._seconds * ((monotonic() - due) // self._seconds + 1))
        else:
            self._disarm()
        self._agenda.carry_out()


def _plain(function: Listener) -> Listener:
    if iscoroutinefunction(function):
        raise PreforkError("The master has no event loop, so its listeners and timers cannot be `async def`.")
    return function
