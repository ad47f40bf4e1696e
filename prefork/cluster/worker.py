"""One worker, as the program that runs the cluster sees it."""

from collections.abc import Callable
from signal import SIGKILL, SIGTERM, Signals
from time import monotonic
from typing import Any

from prefork.cluster.agenda import Agenda, MasterEmitter
from prefork.cluster.post import Mailbox
from prefork.errors import PreforkError
from prefork.process.scoreboard import DOOMED
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.records import Phase, WorkerRecord

_TIME_TO_DIE = 2.0  # Python runs no signal handler while C code holds the GIL.


class Worker(MasterEmitter):
    """Its methods may be called from any thread. Its events are the cluster's, less the first argument."""

    EVENTS = ("fork", "online", "listening", "ready", "message", "disconnect", "exit")

    def __init__(self, worker_id: int, supervisor: Supervisor, agenda: Agenda, mailbox: Mailbox) -> None:
        super().__init__()
        self.id = worker_id
        self._supervisor = supervisor
        self._agenda = agenda
        self._mailbox = mailbox
        self._record: WorkerRecord | None = None
        self._child: Child | None = None  # dropped at its exit, since it holds descriptors
        self._waiting: list[Callable[[Child], object]] | None = []  # requests, until there is a process
        self._connected = True
        self._dead = self._told_to_go = False

    def __repr__(self) -> str:
        return f"<Worker {self.id}, pid {self.pid}, {self.state}>"

    @property
    def pid(self) -> int | None:
        """None until the "fork" event."""
        return self._record.pid if self._record else None

    @property
    def slot(self) -> int | None:
        """From 0 up; an automatic replacement has the same. None until the "fork" event."""
        return self._record.slot.index if self._record else None

    @property
    def kind(self) -> str:
        """http, job or function."""
        return self._record.slot.pool if self._record else self._supervisor.main_pool

    @property
    def state(self) -> str:
        """starting, ready, draining, dying or dead."""
        return "dead" if self._dead else str(self._record.phase if self._record else Phase.STARTING)

    @property
    def was_ready(self) -> bool:
        """Whether it got as far as the "ready" event."""
        return bool(self._record and self._record.was_ready)

    @property
    def exited_after_disconnect(self) -> bool:
        """Whether it was told to go, or asked to. Not after a crash or `kill`."""
        return self._told_to_go or bool(self._record and self._record.deliberate)

    def is_connected(self) -> bool:
        """True until the "disconnect" event."""
        return self._connected

    def is_dead(self) -> bool:
        """True from the "exit" event on."""
        return self._dead

    def send(self, message: Any) -> None:
        """Send a JSON message. It never waits, and raises PreforkError if too much is unread."""
        self._mailbox.send(message)

    def disconnect(self, timeout: float | None = None) -> None:
        """Let it finish its work and exit, with no replacement. It is killed after `timeout` seconds."""
        check_timeout(timeout)
        self._told_to_go |= self._connected
        self._request(lambda child: self._supervisor.policy.disconnect(child.record, monotonic(), timeout))

    def kill(self, signal: int | str | None = None) -> None:
        """Send a signal. With none, end it now: by SIGTERM, or by SIGKILL if it outlives that."""
        try:
            number = (
                Signals[signal] if isinstance(signal, str) else Signals(SIGTERM if signal is None else signal)
            )
        except (KeyError, ValueError):
            raise PreforkError(f"There is no signal {signal!r}. Name one as in 'SIGKILL'.") from None

        def send(child: Child) -> None:
            if number in (SIGTERM, SIGKILL):
                child.record.killed = True
                child.board.orders[DOOMED] = 1
            child.signal(number)
            if signal is None:
                self._supervisor.reactor.call_later(_TIME_TO_DIE, lambda: self._request(Child.kill))

        self._request(send)

    def _request(self, action: Callable[[Child], object]) -> None:
        def act() -> None:
            if self._waiting is not None:
                self._waiting.append(action)
            elif self._child:
                action(self._child)

        self._agenda.add(act)

    def _come_online(self) -> None:
        waiting, self._waiting = self._waiting or [], None
        for action in waiting:
            self._request(action)


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout >= 0:
        raise PreforkError(f"The timeout is a number of seconds, 0 or more, and cannot be {timeout}.")
