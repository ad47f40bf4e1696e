"""A running worker, whatever its kind: its channel to the master, and the course of its life.

load the app ─▶ ready() ─▶ the master says go ─▶ work ─▶ drain ─▶ exit
"""

import atexit
import faulthandler
import os
import signal
import socket
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from time import monotonic
from types import ModuleType
from typing import Any, NoReturn

from prefork import log
from prefork.config import Settings
from prefork.log import logger
from prefork.process import system
from prefork.process.channel import Channel, Message
from prefork.process.poller import READ
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import CUTOFF, DOOMED, FINAL, Scoreboard
from prefork.worker import loading, pinning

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
        self.board = Scoreboard(fds["board"], order["lanes"], order["capacity"])
        self.log = log.configure(order["name"], settings.log_format, settings.log_level)
        self._channel = Channel(socket.socket(fileno=fds["channel"]))
        self._sending = threading.RLock()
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
                _die_by(signal.SIGTERM)
            self.leave(-signal.SIGTERM)

        signal.signal(signal.SIGTERM, on_term)
        _spare_children(on_term)

    def leave(self, exit_code: int) -> None:
        """Drain and exit of our own accord, to be replaced. Safe from any thread, and from a signal handler."""
        if self.reactor and not self.draining:
            self.exit_code = exit_code
            self.reactor.call_from_thread(lambda: self.send({"op": "leaving"}))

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


def main(entry: ModuleType, settings: Settings, order: Message, fds: dict[str, int]) -> NoReturn:
    """The whole life of a process that the template has just forked."""
    global current
    code = 1
    try:
        if order["own_group"]:
            os.setpgid(0, 0)
        system.arm_lifeline(fds["lifeline"])
        faulthandler.enable(fds["dump"])
        faulthandler.register(system.DUMP_SIGNAL, fds["dump"])
        os.environ.update(order["env"])
        if order.get("unpinned"):
            sys.meta_path[:] = [each for each in sys.meta_path if each.__module__ != pinning.__name__]
            pinning.install(system.anonymous_file("sources"))
        system.set_title(order["name"])
        current = Runtime(settings, order, fds)
        current.send({"op": "online"})
        code = _run(entry, current)
    except BaseException:
        logger.exception("This worker could not be set up")
    finally:
        end(code)


def _run(entry: ModuleType, runtime: Runtime) -> int:
    try:
        entry.run(runtime)
    except BaseException as error:
        if runtime.started:
            return exit_code_of(error)
        runtime.send({"op": "failed", "cause": loading.describe(error)})
        return 1
    return runtime.exit_code


def exit_code_of(error: BaseException) -> int:
    """What the interpreter would exit with. Anything but a plain `sys.exit(n)` is logged."""
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return (error.code or 0) & 0xFF
    logger.error("%s", loading.describe(error))
    return 1


def end(code: int) -> NoReturn:
    """As the interpreter would, but without unwinding into the template's frames or taking the heap apart."""
    try:
        if current and current.started and threading.current_thread() is threading.main_thread():
            threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        if code < 0:
            _die_by(-code)
        os._exit(code)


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


def _die_by(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
