"""What a socket has not taken yet, in order: bytes in memory, and ranges of files."""

import errno
import os
import socket
from collections import deque

from prefork.net.space import Holding, SpillFile

_SEGMENT = 64 << 20  # spilled bytes go in files of this size, so that disk comes back as the client reads
_TURN = 4 << 20  # the most that one flush sends, so that a fast reader does not keep the others waiting
_PIECE = 1 << 16  # of a file that has to pass through this process


class Encrypting:
    """Marks a socket whose descriptor must not be written to directly."""

    def say_goodbye(self) -> None:
        """Tell the other side that it has had everything, and that nothing was cut off on the way."""
        raise NotImplementedError


class FileRange:
    """Part of a file, for the kernel to send. Whoever is handed one must close it."""

    def __init__(self, fd: int, offset: int, left: int, spill: SpillFile | None = None) -> None:
        self.fd = fd
        self.offset = offset
        self.left = left
        self.spill = spill

    def send(self, sock: socket.SocketType) -> int:
        if isinstance(sock, Encrypting):
            piece = os.pread(self.fd, min(self.left, _PIECE), self.offset)
            sent = sock.send(piece) if piece else 0
        else:
            sent = os.sendfile(sock.fileno(), self.fd, self.offset, min(self.left, _TURN))
        if not sent:
            raise OSError(errno.EIO, "The file shrank while it was being sent")
        self.offset += sent
        self.left -= sent
        return sent

    def close(self) -> None:
        if self.spill:
            self.spill.close()
        else:
            os.close(self.fd)


def _weight(view: memoryview) -> int:
    """A view keeps the whole of its object alive."""
    return memoryview(view.obj).nbytes + 256


class Backlog:
    """With no `holding` it keeps everything in memory, and the writer must wait for it to empty."""

    def __init__(self, holding: Holding | None) -> None:
        self.size = 0
        self._holding = holding
        self._items: deque[memoryview | FileRange] = deque()

    def add(self, item: memoryview | FileRange) -> None:
        self._items.append(item)
        self.size += item.left if isinstance(item, FileRange) else len(item)
        if self._holding and isinstance(item, memoryview):
            self._holding.count(memory=_weight(item))

    def flush(self, sock: socket.SocketType) -> int:
        """Send what the socket will take, and return how much that was."""
        total = 0
        try:
            while self._items and total < _TURN:
                item = self._items[0]
                if isinstance(item, FileRange):
                    total += item.send(sock)
                    if not item.left:
                        self._release(self._items.popleft())
                else:
                    sent = sock.send(item)
                    total += sent
                    self._items[0] = item[sent:]
                    if sent == len(item):
                        self._release(self._items.popleft())
        except BlockingIOError:
            pass
        self.size -= total
        if self._holding:
            self._holding.moved += total
        return total

    def spill_last(self) -> bool:
        """Move what was added last from memory to disk. False if there is no room for it yet."""
        view = self._items[-1]
        if self._holding is None or isinstance(view, FileRange):
            return True
        if not self._holding.space.find_room(len(view)):
            return False
        self._release(self._items.pop())
        tail = self._items[-1] if self._items else None
        if not (isinstance(tail, FileRange) and tail.spill and tail.spill.size < _SEGMENT):
            spill = SpillFile(self._holding)
            self._items.append(tail := FileRange(spill.fd, 0, 0, spill))
        assert tail.spill
        tail.spill.append(view)
        tail.left += len(view)
        return True

    def close(self) -> None:
        while self._items:
            self._release(self._items.pop())
        if self._holding:
            self._holding.close()

    def _release(self, item: memoryview | FileRange) -> None:
        if isinstance(item, FileRange):
            item.close()
        elif self._holding:
            self._holding.count(memory=-_weight(item))
