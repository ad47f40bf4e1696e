"""The master's end of one worker process."""

import os
import signal
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from time import monotonic

from prefork.process import descriptors, system
from prefork.process.channel import Link, Message
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import CUTOFF, FINAL, Scoreboard
from prefork.supervisor.records import WorkerRecord

_MOST_TIME_TO_CLEAN_UP = 2.0


class Child:
    """`order` and `fds` go to the worker when it is forked, and may be added to until then. Raises OSError."""

    def __init__(
        self,
        reactor: Reactor,
        record: WorkerRecord,
        capacity: int,
        on_message: Callable[["Child", Message], object],
        on_disconnect: Callable[["Child"], object],
    ) -> None:
        self.record = record
        self.id = record.id
        self.pid: int | None = None
        self.orphaned = False  # its template has died, so nobody will report its exit
        self.created = monotonic()
        lanes = record.release.settings.threads if record.slot.pool == "http" else 1
        self.order: Message = {
            "op": "fork",
            "id": record.id,
            "name": record.name,
            "slot": record.slot.index,
            "kind": record.slot.pool,
            "hooked": not record.pool.auxiliary,
            "entry": record.pool.entry,
            "app": record.pool.app,
            "env": record.slot.env,
            "own_group": record.pool.own_group,
            "lanes": lanes,
            "capacity": capacity,
        }
        self.fds: dict[str, int] = {}
        with ExitStack() as stack:
            stack.callback(lambda: descriptors.close_all(self.fds.values()))
            self.fds["board"] = system.anonymous_file("scoreboard", Scoreboard.size(lanes, capacity))
            self.fds["dump"] = system.anonymous_file("dump")
            self.fds["lifeline"], self.fds["lifeline-writer"] = os.pipe()
            self.board = Scoreboard(self._keep(stack, "board"), lanes, capacity)
            self._dump, self._lifeline = self._keep(stack, "dump"), self._keep(stack, "lifeline-writer")
            ours, theirs = descriptors.socket_pair()
            self.fds["channel"] = theirs.detach()
            # A cycle would keep a dead worker's scoreboard mapped, and its descriptor open, until a full collection.
            me = weakref.ref(self)
            self.link = Link(
                reactor,
                ours,
                lambda message: (child := me()) and on_message(child, message),
                lambda: (child := me()) and on_disconnect(child),
            )
            stack.callback(self.link.close)
            self._resources = stack.pop_all()

    def _keep(self, stack: ExitStack, name: str) -> int:
        stack.callback(os.close, fd := os.dup(self.fds[name]))
        return fd

    def take_order(self) -> tuple[Message, list[int]]:
        fds, self.fds = self.fds, {}
        return self.order | {"names": list(fds)}, list(fds.values())

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        self.link.send(message, fds)

    def drain(self, final: bool) -> None:
        """Requests are cut a little before the deadline, so that the app has time to clean up after them."""
        deadline = self.record.deadline
        self.board.orders[FINAL] = final
        self.board.orders[CUTOFF] = deadline - min(_MOST_TIME_TO_CLEAN_UP, abs(deadline - monotonic()) / 3)
        self.send({"op": "drain"})

    def signal(self, number: int) -> None:
        if self.pid:
            system.send_signal(self.pid, number)

    def kill(self) -> None:
        try:
            os.write(self._lifeline, b"!")  # Unlike a pid, this cannot have come to mean another process.
        except OSError:
            return
        self.signal(signal.SIGKILL)  # It was alive just now, but may not have armed the lifeline yet.

    def stacks(self) -> str:
        """What faulthandler has written since this was last asked: after a crash, or `system.DUMP_SIGNAL`."""
        return system.read_dump(self._dump)

    def close(self) -> None:
        if self.pid and self.record.pool.own_group:
            system.send_signal(-self.pid, signal.SIGKILL)
        self._resources.close()
