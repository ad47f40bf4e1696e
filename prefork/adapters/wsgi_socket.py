"""WebSockets under WSGI.

WSGI has none, so libraries take the client's socket from the environ and speak on it themselves, for hours. A lane
cannot spare its thread for that: its other connections would stall. So a handshake is given a thread of its own,
and the lane stands still until the app has either answered as usual or first used the socket:

    lane   ──▶ stands still ─────────────────────────▶ goes on serving
    app         called ──▶ first uses the socket ──▶ talks ──▶ returns

Until then the request is the app thread's alone to touch, and --timeout applies. Afterwards it is over.
"""

import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any

from prefork.log import logger
from prefork.server.request import Request

ENVIRON_KEY = "gunicorn.socket"  # where simple-websocket, and so Flask-SocketIO and flask-sock, look
MOST_SOCKETS = 1000  # in one worker, since each costs a thread here and another in the library

_RESTARTING = b"\x88\x02" + (1012).to_bytes(2)
_TIME_TO_SEND = 1.0  # for messages that are on their way when the worker begins to leave

_open: "set[AppSocket]" = set()
_leaving = threading.Event()


class AppSocket:
    """Stands for the client's socket, and takes it from the lane only when it is first used."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._sock: socket.socket | None = None
        self._lane_may_go = threading.Event()
        self._sending = threading.Lock()  # so that our close frame comes between two of the app's frames
        self._greeted = False  # the app has sent its half of the handshake

    @property
    def taken(self) -> bool:
        return self._sock is not None

    def attend(self, call_app: Callable[[], object]) -> None:
        """Call the app in a new thread. Returns when the lane may go on."""
        if len(_open) >= MOST_SOCKETS:
            return self._refuse(f"this worker has {MOST_SOCKETS} already")
        try:
            threading.Thread(target=self._run, args=(call_app,), name="prefork-websocket").start()
        except RuntimeError as error:
            return self._refuse(str(error))
        self._lane_may_go.wait()

    def _refuse(self, why: str) -> None:
        logger.warning("Refused a WebSocket: %s.", why)
        self._request.tell(503, "There is no room for another WebSocket.", ("retry-after", "1"))

    def _run(self, call_app: Callable[[], object]) -> None:
        try:
            call_app()
        finally:
            self._lane_may_go.set()
            _open.discard(self)
            if self._sock:
                self._shut()
                self._sock.close()

    def _take(self) -> socket.socket:
        if self._sock is None:
            self._sock = self._request.hand_over()
            _open.add(self)
            self._lane_may_go.set()
        return self._sock

    # The app's side

    def __getattr__(self, name: str) -> Any:
        # Whoever merely inspects the environ must take nothing.
        if name.startswith("_") or not hasattr(socket.socket, name):
            raise AttributeError(name)
        return getattr(self._take(), name)

    def send(self, data: bytes, flags: int = 0) -> int:
        self.sendall(data, flags)
        return len(data)

    def sendall(self, data: bytes, flags: int = 0) -> None:
        with self._sending:
            self._take().sendall(data, flags)
        if not self._greeted:
            self._greeted = True
            if _leaving.is_set():
                self.recall(monotonic())

    # Leaving

    def recall(self, deadline: float) -> None:
        """Tell the client to come back, and end. One that is not greeted yet will be recalled by its greeting."""
        if not (self._sock and self._greeted):
            return
        between_frames = self._sending.acquire(timeout=max(0, deadline - monotonic()))
        if between_frames:
            with suppress(OSError):
                self._sock.send(_RESTARTING, socket.MSG_DONTWAIT)
        self._shut()
        if between_frames:
            self._sending.release()

    def _shut(self) -> None:
        """Unlike closing, this wakes the threads that are reading or writing."""
        with suppress(OSError):
            self._take().shutdown(socket.SHUT_RDWR)


def recall_all() -> None:
    """The worker has begun to leave."""
    _leaving.set()
    deadline = monotonic() + _TIME_TO_SEND
    for each in _open.copy():
        each.recall(deadline)


@cache
def advise_threads() -> None:
    """Say once why the app is about to fail. An app that has no use for a socket is not warned."""
    if "simple_websocket" in sys.modules:
        logger.warning("A client has asked for a WebSocket, which a WSGI app can accept only with --threads.")
