"""The worker that this process is, as the user's code sees it."""

import inspect
import math
import threading
from collections.abc import Awaitable
from time import monotonic
from typing import Any

from prefork.errors import PreforkError
from prefork.events import Emitter, Listener
from prefork.log import logger
from prefork.process.channel import EVERYONE, MASTER, Message, codec, frame, too_much_unread
from prefork.process.scoreboard import CUTOFF, FLOODED
from prefork.worker import runtime

_LOOK_AGAIN = 0.1  # for when the thread that waits is the one that would hear the master


class CurrentWorker(Emitter):
    """Its methods may be called from any thread.

    Listeners run on the thread that hears the master: between requests in a server with one thread, on the event
    loop in asynchronous code, and otherwise beside the work.
    """

    EVENTS = ("message", "drain")

    def __init__(self, running: runtime.Runtime) -> None:
        super().__init__()
        self.id = running.id
        self.pid = running.pid
        self.slot = running.slot
        self.kind: str = running.order["kind"]
        self._runtime = running
        self._drained = threading.Event()
        self._tasks: set[object] = set()  # the loop itself keeps only weak references
        running.on("letter", self._on_letter)
        running.on("drain", self._on_drain)
        if running.draining:
            self._drained.set()

    def __repr__(self) -> str:
        return f"<CurrentWorker {self.id}, pid {self.pid}>"

    @property
    def draining(self) -> bool:
        """Whether this worker has been told to finish what it is doing, and exit."""
        return self._drained.is_set() or self._runtime.board.orders[CUTOFF] > 0

    def wait(self, timeout: float | None = None) -> bool:
        """Sleep until told to drain, or for `timeout` seconds. Returns `draining`."""
        end = math.inf if timeout is None else monotonic() + timeout
        while not self.draining and (left := end - monotonic()) > 0:
            self._drained.wait(min(left, _LOOK_AGAIN))
        return self.draining

    def send(self, message: Any, to: int | None = None) -> None:
        """Send a JSON message to the master, or to the worker whose id is `to`."""
        if to is not None and to < 1:
            raise PreforkError(f"There is no worker {to}: ids start at 1.")
        self._post(message, to or MASTER)

    def broadcast(self, message: Any) -> None:
        """Send a JSON message to every other worker."""
        self._post(message, EVERYONE)

    def disconnect(self) -> None:
        """Drain and exit, with no replacement."""
        if self._runtime.connected:
            self._runtime.send({"op": "disconnect"})

    def _post(self, message: Any, to: int) -> None:
        running = self._runtime
        if not running.connected:
            raise PreforkError("The message was not sent: the master has gone, or this is a worker's child.")
        if to != MASTER and (full := int(running.board.orders[FLOODED])) and to in (full, EVERYONE):
            raise too_much_unread(full)
        running.send_frames(frame(codec.encode(message), to))

    def _add(self, event: str, listener: Listener) -> None:
        first = not self._listeners[event]
        super()._add(event, listener)
        if event == "message" and first:
            self._runtime.send({"op": "subscribe"})  # The master has kept our letters until now.
        elif event == "drain" and self._drained.is_set():
            self._call(listener)

    def _on_letter(self, letter: Message) -> None:
        try:
            message = codec.decode(letter["body"])
        except (ValueError, RecursionError) as error:
            return logger.error("A message cannot be read: %s.", error)
        for listener in self._listeners["message"]:
            self._call(listener, message)

    def _on_drain(self, _order: Message) -> None:
        if not self._drained.is_set():
            self._drained.set()
            for listener in self._listeners["drain"]:
                self._call(listener)

    def _call(self, listener: Listener, *arguments: Any) -> None:
        try:
            if (result := listener(*arguments)) is not None and inspect.iscoroutine(result):
                self._schedule(result)
        except (Exception, SystemExit) as error:
            _report(error)

    def _schedule(self, call: Awaitable[object]) -> None:
        import asyncio

        async def guarded() -> None:
            try:
                await call
            except (Exception, SystemExit) as error:
                _report(error)

        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(guarded())
        self._tasks.add(task := loop.create_task(guarded()))
        task.add_done_callback(self._tasks.discard)


def _report(error: BaseException) -> None:
    if isinstance(error, SystemExit):
        runtime.end(runtime.exit_code_of(error))
    logger.error("A listener has failed", exc_info=error)


_current: CurrentWorker | None = None
_creating = threading.Lock()


def current_worker() -> CurrentWorker | None:
    """The worker that this code runs in, or None outside one."""
    global _current
    if _current is None and runtime.current:
        with _creating:
            _current = _current or CurrentWorker(runtime.current)
    return _current
