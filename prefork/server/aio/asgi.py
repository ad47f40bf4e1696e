"""ASGI 3: the scope of each request."""

from typing import Any

from prefork.http.head import Head
from prefork.server.aio.call import AsgiApp, Call, Message
from prefork.server.aio.tasks import Tasks
from prefork.server.connection import Connection
from prefork.server.lane import Lane
from prefork.server.origin import origin


class AsgiAdapter:
    def __init__(self, app: AsgiApp, lane: Lane, runner: Tasks, state: dict[str, Any]) -> None:
        self._app = app
        self._runner = runner
        self._state = state
        self._root = lane.settings.root_path
        self._raw_root = self._root.encode()
        self._addresses = lane.site.addresses

    def serve(self, conn: Connection, head: Head, body: bytes, more: bool) -> None:
        scope = head.memo
        if scope is None:
            scope = self._describe(conn, head)
            if head.fields.connection and head.upgrade == b"websocket":
                from prefork.server.aio.websocket import serve_websocket

                scope.update(headers=head.fields.headers.copy(), state=self._state.copy())
                return serve_websocket(conn, head, scope, self._app, self._runner.start)
            head.memo = scope
        scope = scope.copy()
        # Middleware changes these in place.
        scope["headers"] = head.fields.headers.copy()
        scope["state"] = self._state.copy()
        scope["asgi"] = scope["asgi"].copy()
        scope["extensions"] = {"http.response.pathsend": {}}
        call = Call()
        call.conn, call.body, call.more = conn, body, more
        call.preamble, call.over, call.begun = None, False, False
        if self._runner.start(call.run(self._app, scope, head)):
            call.suspended()

    def _describe(self, conn: Connection, head: Head) -> Message:
        fields = head.fields
        if fields.memo is None:
            fields.memo = origin(conn, fields)
        client, scheme = fields.memo
        return {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": head.version,
            "method": head.method,
            "scheme": scheme,
            "path": self._root + head.path(),
            "raw_path": self._raw_root + head.raw_path,
            "query_string": head.query,
            "root_path": self._root,
            "client": client,
            "server": self._addresses[conn.listener],
            "headers": None,
            "state": None,
            "extensions": {"http.response.pathsend": {}},
        }
