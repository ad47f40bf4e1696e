"""--reload-check: a request that a worker sends to itself before it takes any from clients."""

import socket
from collections.abc import Callable

from prefork.process import descriptors
from prefork.process.poller import READ
from prefork.server.lane import Lane


def probe(lane: Lane, target: str, done: Callable[[str | None], object]) -> None:
    """Calls `done` with None if the answer is 2xx, or else with what was wrong."""
    ours, theirs = descriptors.socket_pair()
    transport = lane.enter(socket.SocketType(fileno=theirs.detach()), ("127.0.0.1", 0), 0)
    transport.sock.setblocking(False)
    transport.pin()
    transport.rewatch()

    def on_answer(_events: int) -> None:
        answer = ours.recv(65536)
        lane.reactor.unwatch(ours.fileno())
        ours.close()
        if transport.wake():
            transport.close()
        lane.page.forget_requests()
        status = answer.partition(b"\r\n")[0].partition(b" ")[2].decode("latin-1")
        problem = f"GET {target} answered {status or 'nothing'} (--reload-check)."
        done(None if status.startswith("2") else problem)

    request = f"GET {target} HTTP/1.1\r\nHost: localhost\r\nUser-Agent: prefork\r\nConnection: close\r\n\r\n"
    ours.send(request.encode())
    lane.reactor.watch(ours.fileno(), READ, on_answer)
