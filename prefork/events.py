"""Users' listeners, in the master and in workers alike."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, overload

from prefork.errors import PreforkError
from prefork.log import logger

Listener = Callable[..., object]
L = TypeVar("L", bound=Listener)


class Emitter:
    EVENTS: ClassVar[tuple[str, ...]]

    def __init__(self) -> None:
        # Tuples, so that a listener or another thread can change them during an event.
        self._listeners: dict[str, tuple[Listener, ...]] = dict.fromkeys(self.EVENTS, ())

    @overload
    def on(self, event: str) -> Callable[[L], L]: ...
    @overload
    def on(self, event: str, listener: L) -> L: ...
    def on(self, event: str, listener: Listener | None = None) -> Listener:
        """Call `listener` at each `event`. Without one, this is a decorator."""
        self._check(event)
        if listener is None:
            return lambda listener: self.on(event, listener)
        self._add(event, listener)
        return listener

    def off(self, event: str, listener: Listener) -> None:
        """Stop calling `listener`."""
        self._check(event)
        self._listeners[event] = tuple(each for each in self._listeners[event] if each != listener)

    def _check(self, event: str) -> None:
        if event not in self.EVENTS:
            raise PreforkError(f"There is no event {event!r}. The events are {', '.join(self.EVENTS)}.")

    def _add(self, event: str, listener: Listener) -> None:
        self._listeners[event] += (listener,)

    def _emit(self, event: str, *arguments: Any) -> None:
        for listener in self._listeners[event]:
            try:
                listener(*arguments)
            except Exception:
                logger.exception("A listener for %r has failed", event)
