"""What the adapters for synchronous apps share: each call gets a whole body, and a context of its own."""

from prefork.http.head import Head
from prefork.server.connection import Connection
from prefork.server.context import base_context
from prefork.server.spool import Body, Spool


class BlockingAdapter:
    """Make it in the thread that will serve. `serve` is an `App`."""

    def __init__(self) -> None:
        self._context = base_context()

    def serve(self, conn: Connection, head: Head, body: Body, more: bool) -> None:
        if more:
            assert isinstance(body, bytes)
            Spool(conn, head, body, self.serve)
        else:
            self._context.copy().run(self._call, conn, head, body)

    def _call(self, conn: Connection, head: Head, body: Body) -> None:
        raise NotImplementedError
