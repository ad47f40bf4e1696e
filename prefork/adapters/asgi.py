"""ASGI 3: the scope of each request. Everything in it that an app could change is made afresh."""

from typing import Any

from prefork.adapters.call import AsgiApp, Call
from prefork.adapters.tasks import Tasks
from prefork.adapters.tls import asgi_extension
from prefork.config import Settings
from prefork.server.request import Request


class AsgiAdapter:
    """`state` is the lifespan's."""

    def __init__(self, app: AsgiApp, settings: Settings, tasks: Tasks, state: dict[str, Any]) -> None:
        self._app = app
        self._settings = settings
        self._tasks = tasks
        self._state = state
        self._root = settings.root_path
        self._raw_root = self._root.encode()

    def serve(self, request: Request) -> None:
        head, peer = request.head, request.peer
        client, scheme = peer.origin(head)
        scope = {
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
            "server": peer.server,
            "headers": head.headers(),
            "state": self._state.copy(),
            "extensions": {"tls": asgi_extension(peer.security)} if peer.security else {},
        }
        if b"upgrade" in head.layout.places and head.wants_websocket:
            from prefork.adapters.websocket import serve_websocket  # Its library is slow to import.

            return serve_websocket(request, scope, self._app, self._settings, self._tasks)
        call = Call(request)
        if self._tasks.start(call.run(self._app, scope)):
            call.on_suspended()
