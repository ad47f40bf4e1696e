"""Level-triggered readiness, in the shape of `select.epoll`. Where there is no epoll, kqueue wears that shape."""

import select
import sys

READ = 0x001
WRITE = 0x004
BROKEN = 0x008 | 0x010  # reported whether asked for or not
PEER_CLOSED = 0x2000
EXCLUSIVE = 1 << 28  # wake one of the processes that wait, not all

if sys.platform == "linux":
    Poller = select.epoll
else:

    class Poller:
        def __init__(self) -> None:
            self._queue = select.kqueue()
            self._masks: dict[int, int] = {}

        def fileno(self) -> int:
            return self._queue.fileno()

        def close(self) -> None:
            self._queue.close()

        def register(self, fd: int, mask: int) -> None:
            self._masks[fd] = 0
            self.modify(fd, mask)

        def modify(self, fd: int, mask: int) -> None:
            changes = [
                select.kevent(fd, kind, select.KQ_EV_ADD if mask & bit else select.KQ_EV_DELETE)
                for bit, kind in ((READ, select.KQ_FILTER_READ), (WRITE, select.KQ_FILTER_WRITE))
                if (mask ^ self._masks[fd]) & bit
            ]
            self._masks[fd] = mask
            self._queue.control(changes, 0)

        def unregister(self, fd: int) -> None:
            self.modify(fd, 0)
            del self._masks[fd]

        def poll(self, timeout: float = -1) -> list[tuple[int, int]]:
            ready: dict[int, int] = {}
            for event in self._queue.control(None, 1024, None if timeout < 0 else timeout):
                bits = READ if event.filter == select.KQ_FILTER_READ else WRITE
                if event.flags & select.KQ_EV_EOF:
                    bits |= PEER_CLOSED
                ready[event.ident] = ready.get(event.ident, 0) | bits
            return list(ready.items())
