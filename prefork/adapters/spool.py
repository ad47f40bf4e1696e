"""Reading a whole request body before the app is called, so that a slow sender holds no worker."""

import io
from collections.abc import Callable

from prefork.http.errors import BadMessage
from prefork.log import logger
from prefork.net.space import Holding, Space, SpillFile
from prefork.server.request import Exchange, Request

_IN_MEMORY = 4 << 20
_SMALL = 4096
_LONGEST_WAIT = 10.0  # for room on disk


class SpilledBody(io.BufferedReader):
    """A body on disk. Close it to give the room back."""

    def __init__(self, spill: SpillFile) -> None:
        super().__init__(io.FileIO(spill.fd, closefd=False))
        self.size = spill.size
        self._spill = spill

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._spill.close()


Body = bytes | SpilledBody


class Spool(Exchange):
    """Collects the body of a request that has `more`, and then calls `app`.

    While there is no room for what has come, the client is made to wait.
    """

    def __init__(self, request: Request, space: Space, app: Callable[[Request, Body], object]) -> None:
        self._request = request
        self._space = space
        self._app = app
        self._holding = Holding(space, lambda: self._refuse("others needed its share of --max-spill"))
        self._pieces: list[bytes | bytearray] = []  # what follows the part that is on disk
        self._in_memory = 0
        self._spill: SpillFile | None = None
        self._whole = False
        request.exchange = self
        self.on_body(request.body, True)

    def on_body(self, piece: bytes, more: bool) -> None:
        # Pieces are joined once, at the end. Only small ones, which would cost more apart, are gathered now.
        if len(piece) >= _SMALL:
            self._pieces.append(piece)
        elif self._pieces and isinstance(self._pieces[-1], bytearray):
            self._pieces[-1] += piece
        else:
            self._pieces.append(bytearray(piece))
        self._in_memory += len(piece)
        self._holding.count(memory=len(piece))
        self._holding.moved += len(piece)
        self._whole = not more
        self._go_on()

    def on_sweep(self, now: float) -> None:
        if self._holding.paused_for is None:
            pass
        elif self._holding.paused_for > _LONGEST_WAIT:
            self._refuse("temporary files stayed at --max-spill")
        else:
            self._go_on()

    def on_close(self) -> None:
        self._take_memory()
        self._holding.close()
        if self._spill:
            self._spill.close()

    def _go_on(self) -> None:
        request, size = self._request, self._in_memory
        if size and (self._spill or (not self._whole and (size > _IN_MEMORY or self._space.tight))):
            if max(self._holding.size, request.head.length or 0) > self._space.max_spill:
                return self._refuse(f"it is larger than --max-spill, {self._space.max_spill} bytes")
            if not self._space.find_room(size):
                self._holding.paused_for = self._holding.paused_for or 0.0
                return request.set_reading(False)
            try:
                self._spill = self._spill or SpillFile(self._holding)
                self._spill.append(self._take_memory())
            except OSError as error:
                return self._refuse(error.strerror or str(error))
        if self._holding.paused_for is not None:
            self._holding.paused_for = None
            request.set_reading(True)
        if self._whole:
            self._holding.close()
            request.exchange = None
            request.begin_work()
            self._app(request, SpilledBody(self._spill) if self._spill else self._take_memory())

    def _take_memory(self) -> bytes:
        data, self._pieces, self._in_memory = b"".join(self._pieces), [], 0
        self._holding.count(memory=-len(data))
        return data

    def _refuse(self, why: str) -> None:
        head = self._request.head
        logger.warning("Refused %s %s, whose body cannot be kept: %s.", head.method, head.path(), why)
        self._space.count_refusal()
        self._request.refuse(
            BadMessage(503, "There is no room for the request body.", (b"retry-after", b"1"))
        )
