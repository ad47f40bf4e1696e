"""Letters on their way to workers. The master never waits for a reader: it keeps them, up to a limit.

A letter is either refused where it is sent, or kept until its worker reads it or dies. So one worker's letter to
another is taken even past the limit, and the sender is told, in shared memory, to refuse the next ones itself.
"""

import threading
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process.channel import EVERYONE, MASTER, MAX_UNREAD, Message, codec, frame, too_much_unread
from prefork.process.reactor import Callback
from prefork.process.scoreboard import FLOODED
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.records import Slot

_RECHECK = 0.02
_WORTH_JOINING = 1 << 18  # up to this many bytes, copying letters together costs less than a write for each


class Mailbox:
    """`put` and `send` may be called from any thread."""

    def __init__(self, worker_id: int, post: "Post") -> None:
        self.id = worker_id
        self.child: Child | None = None
        self.awaited_slot: Slot | None = None
        self.subscribed = self.closed = False
        self._post = post
        self._frames: list[bytes] = []
        self._size = 0
        self._due = False
        self._lock = threading.RLock()  # A signal handler may send in the middle of a send.

    @property
    def unread(self) -> int:
        child = self.child  # The loop may drop it at any moment.
        return self._size + (child.link.channel.unsent if child else 0)

    def send(self, message: Any) -> None:
        if self.closed:
            raise PreforkError(f"The message was not sent: worker {self.id} has disconnected.")
        data = frame(codec.encode(message), self.id)
        if self.unread + len(data) > MAX_UNREAD:
            raise too_much_unread(self.id)
        self.put(data)

    def put(self, data: bytes) -> None:
        with self._lock:
            self._frames.append(data)
            self._size += len(data)
            if not self.subscribed:
                pass
            elif self._size > _WORTH_JOINING and self._post.on_loop():
                self.flush()
            elif not self._due:
                self._due = True
                self._post.defer(self.flush)

    def flush(self) -> None:
        """The small letters of one turn of the loop go in one write."""
        with self._lock:
            if not self.child:
                return
            frames, size = self._frames, self._size
            self._frames, self._size, self._due = [], 0, False
            if size <= _WORTH_JOINING:
                return self.child.link.send_frames(b"".join(frames))
            for data in frames:
                self.child.link.send_frames(data)

    def close(self) -> None:
        self.closed, self.child, self._frames, self._size = True, None, [], 0

    @property
    def hears_broadcasts(self) -> bool:
        """Not if it has had time to add a listener and has none, or it would in the end hold up everyone's."""
        if self.subscribed or not (child := self.child):
            return True
        record = child.record
        return not record.pool.auxiliary and monotonic() < record.born + record.release.settings.boot_timeout


class Post:
    """It serves `current_worker()`, under any command. `open` and `broadcast` may be called from any thread."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.on_letter_to_master: Callable[[Child, bytes], None] = lambda _sender, _body: None
        self._loop_thread: int | None = None
        self._supervisor = supervisor
        self._boxes: dict[int, Mailbox] = {}
        supervisor.on("fork", self._on_fork)
        supervisor.on("op:subscribe", self._on_subscribe)
        supervisor.on(
            "op:disconnect", lambda child, _: supervisor.policy.disconnect(child.record, monotonic())
        )
        supervisor.on("disconnect", lambda child: self.close(child.id))

    def open(self, worker_id: int) -> Mailbox:
        return self._boxes.setdefault(worker_id, Mailbox(worker_id, self))

    def close(self, worker_id: int) -> None:
        if box := self._boxes.pop(worker_id, None):
            box.close()

    def broadcast(self, message: Any) -> None:
        for slot in list(self._supervisor.policy.slots):
            if first := slot.reserved_id:  # Its first worker is yet to be forked.
                self.open(first).awaited_slot = slot
        boxes, data = self._audience(), frame(codec.encode(message), EVERYONE)
        for box in boxes:
            if box.unread + len(data) > MAX_UNREAD:
                raise too_much_unread(box.id)
        for box in boxes:
            box.put(data)

    def _relay(self, sender: Child, letter: Message) -> None:
        if (to := letter["to"]) == MASTER:
            return self.on_letter_to_master(sender, letter["body"])
        if to == EVERYONE:
            boxes = [box for box in self._audience() if box.id != sender.id]
        elif to in self._boxes:
            boxes = [self._boxes[to]]
        else:
            return logger.warning(
                "A message from worker %d is dropped: there is no worker %d.", sender.id, to
            )
        data = frame(letter["body"], to)
        for box in boxes:
            box.put(data)
            if box.unread > MAX_UNREAD:
                self._hold_back(sender, box, to == EVERYONE)

    def on_loop(self) -> bool:
        return threading.get_ident() == self._loop_thread

    def defer(self, callback: Callback) -> None:
        if self.on_loop():
            self._supervisor.reactor.call_soon(callback)
        else:
            self._supervisor.reactor.call_from_thread(callback)

    def _audience(self) -> list[Mailbox]:
        for box in list(self._boxes.values()):
            if not box.child and box.awaited_slot and box.awaited_slot not in self._supervisor.policy.slots:
                self.close(box.id)  # It was scaled away before it was forked.
        return [box for box in list(self._boxes.values()) if box.hears_broadcasts]

    def _hold_back(self, sender: Child, box: Mailbox, broadcasting: bool) -> None:
        def recheck() -> None:
            if sender.id not in self._supervisor.children:
                return
            counts = box.id in self._boxes and (box.hears_broadcasts or not broadcasting)
            if counts and box.unread > MAX_UNREAD:
                self._supervisor.reactor.call_later(_RECHECK, recheck)
            else:
                sender.board.orders[FLOODED] = 0

        if not sender.board.orders[FLOODED]:
            sender.board.orders[FLOODED] = box.id
            recheck()

    def _on_fork(self, child: Child) -> None:
        self._loop_thread = threading.get_ident()
        self.open(child.id).child = child
        child.link.on_letter = partial(self._relay, child)

    def _on_subscribe(self, child: Child, _message: Message) -> None:
        box = self._boxes[child.id]
        box.subscribed = True
        box.flush()
