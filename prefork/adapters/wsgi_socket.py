"""WebSockets under WSGI.

WSGI has none, so libraries take the client's socket from the environ and speak on it themselves. The one that
they are given here becomes the client's only when it is first used; until then the app may answer as usual.
"""

import socket
import threading
from contextlib import suppress
from functools import cached_property
from typing import Any

from prefork.server.request import Request

ENVIRON_KEY = "gunicorn.socket"  # where simple-websocket, and so Flask-SocketIO and flask-sock, look

_RESTARTING = b"\x88\x02" + (1012).to_bytes(2)


class AppSocket:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._sending = threading.Lock()  # so that our close frame comes between two of the app's frames

    @cached_property
    def _sock(self) -> socket.socket:
        return self._request.hand_over(self._say_goodbye)

    @property
    def taken(self) -> bool:
        return "_sock" in vars(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(
            socket.socket, name
        ):  # Whoever inspects the environ takes nothing.
            raise AttributeError(name)
        return getattr(self._sock, name)

    def send(self, data: bytes, flags: int = 0) -> int:
        self.sendall(data, flags)
        return len(data)

    def sendall(self, data: bytes, flags: int = 0) -> None:
        with self._sending:
            self._sock.sendall(data, flags)

    def end(self) -> None:
        """The app has returned. Shutting down also wakes any thread of its own that is still reading."""
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)
        self._sock.close()

    def _say_goodbye(self) -> None:
        if self._sending.acquire(timeout=0.1):
            with suppress(OSError):
                self._sock.send(_RESTARTING, socket.MSG_DONTWAIT)
            self._sending.release()
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)
