"""One worker, as the program that runs the cluster sees it."""

from collections.abc import Callable
from signal import SIGKILL, SIGTERM, Signals
from time import monotonic
from typing import Any

from prefork.cluster.agenda import Agenda, MasterEmitter
from prefork.errors import PreforkError
from prefork.process.scoreboard import DOOMED
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.post import Mailbox
from prefork.supervisor.records import Phase, WorkerRecord

_TIME_TO_DIE = 2.0  # Python runs no signal handler while C code holds the GIL.


class Member:
    """The cluster's own record of a worker. The cluster writes it, and `worker`, its public face, reads it."""

    emit: Callable[..., None]  # calls the worker's own listeners

    def __init__(self, worker_id: int, supervisor: Supervisor, agenda: Agenda, mailbox: Mailbox) -> None:
        self.id = worker_id
        self.record: WorkerRecord | None = None
        self.child: Child | None = None  # dropped at its exit, since it holds descriptors
        self.online = self.dead = False
        self.connected = True
        self._agenda = agenda
        self._waiting: list[Callable[[Child], object]] = []  # requests, until it is online
        self.worker = Worker(self, supervisor, mailbox)

    def request(self, action: Callable[[Child], object]) -> None:
        """Do something to its process, on the master's thread, as soon as there is one."""

        def act() -> None:
            if not self.online:
                self._waiting.append(action)
            elif self.child:
                action(self.child)

        self._agenda.add(act)

    def come_online(self) -> None:
        self.online = True
        while self._waiting:
            self.request(self._waiting.pop(0))

    def die(self) -> None:
        self.connected, self.dead, self.child = False, True, None


class Worker(MasterEmitter):
    """Its methods may be called from any thread. Its events are the cluster's, less the first argument."""

    EVENTS = ("fork", "online", "listening", "ready", "message", "disconnect", "exit")

    def __init__(self, member: Member, supervisor: Supervisor, mailbox: Mailbox) -> None:
        super().__init__()
        self.id = member.id
        self._member = member
        self._supervisor = supervisor
        self._mailbox = mailbox
        self._told_to_go = False
        member.emit = self._emit

    def __repr__(self) -> str:
        return f"<Worker {self.id}, pid {self.pid}, {self.state}>"

    @property
    def pid(self) -> int | None:
        """None until the "fork" event."""
        return self._member.record.pid if self._member.record else None

    @property
    def slot(self) -> int | None:
        """From 0 up; an automatic replacement has the same. None until the "fork" event."""
        return self._member.record.slot.index if self._member.record else None

    @property
    def kind(self) -> str:
        """http, job or function."""
        return self._member.record.slot.pool if self._member.record else self._supervisor.main_pool

    @property
    def state(self) -> str:
        """starting, ready, draining, dying or dead."""
        return (
            "dead"
            if self._member.dead
            else str(self._member.record.phase if self._member.record else Phase.STARTING)
        )

    @property
    def was_ready(self) -> bool:
        """Whether it got as far as the "ready" event."""
        return bool(self._member.record and self._member.record.was_ready)

    @property
    def exited_after_disconnect(self) -> bool:
        """Whether it was told to go, or asked to. Not after a crash or `kill`."""
        return self._told_to_go or bool(self._member.record and self._member.record.deliberate)

    def is_connected(self) -> bool:
        """True until the "disconnect" event."""
        return self._member.connected

    def is_dead(self) -> bool:
        """True from the "exit" event on."""
        return self._member.dead

    def send(self, message: Any) -> None:
        """Send a JSON message. It never waits, and raises PreforkError if too much is unread."""
        self._mailbox.send(message)

    def disconnect(self, timeout: float | None = None) -> None:
        """Let it finish its work and exit, with no replacement. It is killed after `timeout` seconds."""
        check_timeout(timeout)
        self._told_to_go |= self._member.connected
        self._member.request(
            lambda child: self._supervisor.policy.disconnect(child.record, monotonic(), timeout)
        )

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
                self._supervisor.reactor.call_later(_TIME_TO_DIE, lambda: self._member.request(Child.kill))

        self._member.request(send)


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout >= 0:
        raise PreforkError(f"The timeout is a number of seconds, 0 or more, and cannot be {timeout}.")
