"""Letters on their way to workers. The master never waits for a reader: it keeps them, up to a limit.

A letter is either refused where it is sent, or kept until its worker reads it or dies. So one worker's letter to
another is taken even past the limit, and the sender is told, in shared memory, to refuse the next ones itself.
"""

import threading
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import Any

from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process import letters
from prefork.process.channel import EVERYONE, Message, frame
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor

_RECHECK = 0.02
_WORTH_JOINING = 1 << 18  # up to this many bytes, copying letters together costs less than a write for each


class Mailbox:
    def __init__(self, worker_id: int) -> None:
        self.id = worker_id
        self.child: Child | None = None
        self.subscribed = False
        self.frames: list[bytes] = []
        self.size = 0

    @property
    def unread(self) -> int:
        return self.size + (self.child.link.channel.unsent if self.child else 0)

    @property
    def hears_broadcasts(self) -> bool:
        """Not if it has had time to add a listener and has none, or it would in the end hold up everyone's."""
        if self.subscribed or not self.child:
            return True
        record = self.child.record
        return not record.pool.auxiliary and monotonic() < record.born + record.release.settings.boot_timeout


class Post:
    """`open`, `send` and `broadcast` may be called from any thread."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.loop_thread: int | None = None
        self._supervisor = supervisor
        self._boxes: dict[int, Mailbox] = {}
        self._due: set[Mailbox] = set()
        self._lock = threading.RLock()
        supervisor.on("fork", self._on_fork)
        supervisor.on("op:subscribe", self._on_subscribe)
        supervisor.on("disconnect", lambda child: self.close(child.id))

    def open(self, worker_id: int) -> Mailbox:
        return self._boxes.setdefault(worker_id, Mailbox(worker_id))

    def close(self, worker_id: int) -> None:
        self._boxes.pop(worker_id, None)

    def send(self, worker_id: int, message: Any) -> None:
        if not (box := self._boxes.get(worker_id)):
            raise PreforkError(f"The message was not sent: worker {worker_id} has disconnected.")
        self._accept((box,), frame(letters.encode(message), worker_id))

    def broadcast(self, message: Any) -> None:
        for slot in list(self._supervisor.policy.slots):
            if first := slot.reserved_id:  # Its first worker is yet to be forked.
                self.open(first)
        self._accept(self._audience(), frame(letters.encode(message), EVERYONE))

    def relay(self, sender: Child, letter: Message) -> None:
        if (to := letter["to"]) == EVERYONE:
            boxes = [box for box in self._audience() if box.id != sender.id]
        elif to in self._boxes:
            boxes = [self._boxes[to]]
        else:
            return logger.warning(
                "A message from worker %d is dropped: there is no worker %d.", sender.id, to
            )
        self._put(boxes, frame(letter["body"], to))
        for box in boxes:
            if box.unread > letters.MAX_UNREAD:
                self._hold_back(sender, box, to == EVERYONE)

    def _audience(self) -> list[Mailbox]:
        return [box for box in list(self._boxes.values()) if box.hears_broadcasts]

    def _accept(self, boxes: Sequence[Mailbox], data: bytes) -> None:
        for box in boxes:
            if box.unread + len(data) > letters.MAX_UNREAD:
                raise letters.unread(box.id)
        self._put(boxes, data)

    def _put(self, boxes: Sequence[Mailbox], data: bytes) -> None:
        with self._lock:
            for box in boxes:
                box.frames.append(data)
                box.size += len(data)
                if box.subscribed and box not in self._due:
                    self._schedule(box)

    def _schedule(self, box: Mailbox) -> None:
        """All that one turn of the loop has for a worker goes in one write."""
        self._due.add(box)
        reactor = self._supervisor.reactor
        call = reactor.call_soon if threading.get_ident() == self.loop_thread else reactor.call_from_thread
        call(partial(self._flush, box))

    def _flush(self, box: Mailbox) -> None:
        assert box.child
        with self._lock:
            self._due.discard(box)
            frames, box.frames = box.frames, []
            for data in [b"".join(frames)] if box.size <= _WORTH_JOINING else frames:
                box.child.link.send_frames(data)
            box.size = 0

    def _hold_back(self, sender: Child, box: Mailbox, broadcasting: bool) -> None:
        def recheck() -> None:
            if sender.id not in self._supervisor.children:
                return
            counts = box.id in self._boxes and (box.hears_broadcasts or not broadcasting)
            if counts and box.unread > letters.MAX_UNREAD:
                self._supervisor.reactor.call_later(_RECHECK, recheck)
            else:
                sender.board.orders[letters.CROWDED] = 0

        if not sender.board.orders[letters.CROWDED]:
            sender.board.orders[letters.CROWDED] = box.id
            recheck()

    def _on_fork(self, child: Child) -> None:
        self.open(child.id).child = child

    def _on_subscribe(self, child: Child, _message: Message) -> None:
        box = self._boxes[child.id]
        box.subscribed = True
        if box.frames:
            self._flush(box)
