"""What the adapters for synchronous apps share: each call gets a whole body, and a context of its own."""

from contextvars import copy_context

from prefork.http.head import Head
from prefork.server.connection import Connection
from prefork.server.spool import Body, Spool


class BlockingAdapter:
    """Make it in the thread that will serve. `serve` is an `App`."""

    def __init__(self) -> None:
        self._context = copy_context()

    def serve(self, conn: Connection, head: Head, body: Body, more: bool) -> None:
        if more:
            assert isinstance(body, bytes)
            Spool(conn, head, body, self.serve)
        else:
            context = self._context.copy()
            context.run(self._call, conn, head, body)
            for variable, value in context.items():
                if variable.name == "asgiref.local":  # It stands for a threading.local.
                    self._context.run(variable.set, value)

    def _call(self, conn: Connection, head: Head, body: Body) -> None:
        raise NotImplementedError
