"""Reading a whole request body before the app is called, so that a slow sender holds no worker."""

import io
from collections.abc import Callable
from time import monotonic

from prefork.http.errors import BadMessage
from prefork.http.head import Head
from prefork.log import logger
from prefork.server.connection import Connection
from prefork.server.exchange import Exchange
from prefork.server.space import SpillFile

_IN_MEMORY = 4 << 20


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
    def __init__(
        self, conn: Connection, head: Head, first: bytes, app: Callable[[Connection, Head, Body, bool], None]
    ) -> None:
        self._conn = conn
        self._head = head
        self._app = app
        self._space = conn.lane.space
        self._memory = io.BytesIO()
        self._spill: SpillFile | None = None
        conn.exchange = self
        self.on_body(first, True)

    def on_body(self, piece: bytes, more: bool) -> None:
        conn = self._conn
        try:
            self._store(piece)
        except OSError as error:
            logger.warning("Refusing a request whose body cannot be kept: %s.", error.strerror)
            return conn.refuse(BadMessage(503, "There is no room for the request body."))
        if not more:
            conn.exchange = None
            conn.since = monotonic()
            conn.lane.lease.claim(conn.fd)
            conn.lane.publish(self._head.line)
            self._app(
                conn, self._head, SpilledBody(self._spill) if self._spill else self._take_memory(), False
            )

    def on_close(self) -> None:
        self._take_memory()
        if self._spill:
            self._spill.close()

    def _store(self, piece: bytes) -> None:
        if self._spill:
            return self._spill.append(piece)
        self._space.count_memory(self._memory.write(piece))
        if self._memory.tell() > _IN_MEMORY or (self._space.tight and self._memory.tell()):
            self._spill = SpillFile(self._space)
            self._spill.append(self._take_memory())

    def _take_memory(self) -> bytes:
        data, self._memory = self._memory.getvalue(), io.BytesIO()
        self._space.count_memory(-len(data))
        return data
