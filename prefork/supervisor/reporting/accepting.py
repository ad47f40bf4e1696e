"""Accepting on a listener that the master answers itself."""

import socket
from collections.abc import Callable

from prefork.process import descriptors
from prefork.process.listeners import Listener
from prefork.process.poller import READ
from prefork.supervisor.loop import Supervisor

_OUT_OF_DESCRIPTORS = 0.1


def accept_from(
    supervisor: Supervisor, listener: Listener, on_caller: Callable[[socket.socket], object]
) -> None:
    """Pass each new connection, non-blocking, to `on_caller`."""
    reactor, fd = supervisor.reactor, listener.sock.fileno()

    def watch() -> None:
        reactor.watch(fd, READ, accept)

    def accept(_events: int) -> None:
        try:
            sock, _ = listener.sock.accept()
        except OSError as error:
            if error.errno in descriptors.EXHAUSTED:  # The listener stays readable, so we would spin.
                reactor.unwatch(fd)
                reactor.call_later(_OUT_OF_DESCRIPTORS, watch)
        else:
            sock.setblocking(False)
            on_caller(sock)

    watch()
