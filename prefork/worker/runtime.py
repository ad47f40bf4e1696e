"""A running worker, whatever its kind: its channel to the master, and the course of its life.

load the app ─▶ ready() ─▶ the master says go ─▶ work ─▶ drain ─▶ exit
"""

import atexit
import os
import signal
import socket
import threading
from collections import defaultdict
from collections.abc import Callable
from time import monotonic
from typing import Any, NoReturn

from prefork import log, private
from prefork.config import Settings
from prefork.log import logger
from prefork.process import exits
from prefork.process.channel import Channel, Message
from prefork.process.poller import READ
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import CUTOFF, DOOMED, FINAL, Scoreboard
from prefork.worker import loading

current: "Runtime | None" = None


class Runtime:
    """`order` is what the master said of this worker, and `fds` are the descriptors that came with it."""

    def __init__(self, settings: Settings, order: Message, fds: dict[str, int]) -> None:
        self.settings = settings
        self.order = order
        self.fds = fds
        self.id: int = order["id"]
        self.slot: int = order["slot"]
        self.pid = os.getpid()
        self.exit_code = 0  # negative to die by that signal
        self.started = self.draining = False
        self.connected = True  # until the master dies; never in a process that the app has forked
        os.register_at_fork(after_in_child=lambda: setattr(self, "connected", False))
        self.reactor: Reactor | None = None
        self.on_stop: Callable[[], object] | None = None
        self.board = Scoreboard(fds["board"], order["lanes"], order["capacity"])
        self.log = log.configure(order["name"], settings.log_format, settings.log_level)
        self._channel = Channel(socket.socket(fileno=fds["channel"]))
        self._sending = threading.RLock()
        atexit.register(self._report_lost_log)  # before the app's handlers, so as to run after them
        self._listeners: dict[str, tuple[Callable[[Message], object], ...]] = defaultdict(tuple)

    def load(self) -> Any:
        """The object that this worker's pool was told to run."""
        return loading.load(self.order["app"])

    def on(self, op: str, listener: Callable[[Message], object]) -> None:
        """Hear the master's messages of one kind, on the reactor. "go" comes once; "drain" may come twice."""
        self._listeners[op] += (listener,)

    def send(self, message: Message, fds: tuple[int, ...] = ()) -> None:
        """Send to the master, from any thread. The master always reads, so this waits only for the copying."""
        with self._sending:
            self._channel.send(message, fds)
            self._channel.wait_sent()

    def send_frames(self, data: bytes) -> None:
        with self._sending:
            self._channel.send_frames(data)
            if self._channel.unsent:
                self._channel.wait_sent()

    def ready(self, reactor: Reactor) -> None:
        """Say that the app has loaded, and from now on listen to the master on `reactor`."""
        self.reactor = reactor
        self.started = True
        reactor.watch(self._channel.fileno(), READ, self._on_readable)
        self.send({"op": "ready"})

    def catch_term(self) -> None:
        """Drain on SIGTERM, and only then die by it. Call this from the main thread, just before `ready`."""

        def on_term(*_: object) -> None:
            if self.board.orders[DOOMED] or not self.reactor:
                exits.flush_streams()
                exits.die_by(signal.SIGTERM)
            self.leave(-signal.SIGTERM)

        signal.signal(signal.SIGTERM, on_term)
        _spare_children(on_term)

    def leave(self, exit_code: int) -> None:
        """Drain and exit of our own accord, to be replaced. Safe from any thread, and from a signal handler."""
        if self.reactor and not self.draining:
            self.exit_code = exit_code
            self.reactor.call_from_thread(lambda: self.send({"op": "leaving"}))

    def wind_up(self) -> None:
        """Call `on_stop`, once, and only in the worker itself."""
        on_stop, self.on_stop = self.on_stop, None
        if on_stop and os.getpid() == self.pid:
            on_stop()

    def _report_lost_log(self) -> None:
        if self.connected and (count := log.give_up()):
            self.send({"op": "log-lost", "count": count})

    def _on_readable(self, _events: int) -> None:
        assert self.reactor
        messages = self._channel.receive()
        if self._channel.ended:  # The master has died.
            self.connected = False
            self.reactor.unwatch(self._channel.fileno())
            self.board.orders[FINAL] = 1
            self.board.orders[CUTOFF] = monotonic() + 0.8 * self.settings.graceful_timeout
            messages.append({"op": "drain"})
        for message in messages:
            if (op := message["op"]) == "drain":
                self.draining = True
            for listener in self._listeners[op]:
                listener(message)


def exit_code_of(error: BaseException) -> int:
    """What the interpreter would exit with. Anything but a plain `sys.exit(n)` is logged."""
    if not (isinstance(error, SystemExit) and isinstance(error.code, int | None)):
        logger.error("%s", loading.describe(error))
    return exits.code_of(error) if isinstance(error, SystemExit) else 1


def end(code: int) -> NoReturn:
    """Do what the interpreter does at its end, short of unwinding the stack and taking the heap apart."""
    try:
        if current:
            current.wind_up()
            if current.started and threading.current_thread() is threading.main_thread():
                private.join_threads()
        private.run_exit_handlers()
    finally:
        exits.end(code)


def _spare_children(on_term: Callable[..., None]) -> None:
    """Let SIGTERM end a process that the app forks: `multiprocessing` sends it, and then waits.

    It is blocked during the fork, because Python forgets a signal that a child caught before its hooks ran.
    """
    saved = threading.local()

    def block() -> None:
        saved.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, saved.mask)

    def reset() -> None:
        if signal.getsignal(signal.SIGTERM) is on_term:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset)
