"""A load generator for what wrk cannot do: Unix sockets, WebSocket, and connecting before the clock starts.

Each connection sends a fixed message and counts bytes until the reply is whole. Nothing is parsed, so in
Python it still costs less for each exchange than the servers do.
"""

import select
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack

from websockets.frames import Frame, Opcode

from bench.lineup import Load
from bench.processes import LOAD_CPU, BenchError, running_on
from bench.servers import Server, request
from bench.wrk import Run

_OFFER = {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg=="}
UPGRADE = request("/", {"Connection": "Upgrade", "Upgrade": "websocket", **_OFFER})
_OPENED_AT_ONCE = 250


def read_head(sock: socket.socket, status: int) -> bytes:
    head = b""
    while b"\r\n\r\n" not in head and (waiting := sock.recv(4096, socket.MSG_PEEK)):
        before, blank, _ = (head + waiting).partition(b"\r\n\r\n")
        head += sock.recv(len(before + blank) - len(head))
    if not head.startswith(b"HTTP/1.1 %d" % status):
        raise BenchError(f"Expected status {status}, and got {head!r}.")
    return head


def expect(sock: socket.socket, wanted: bytes) -> None:
    with sock.makefile("rb") as stream:
        if stream.read(len(wanted)) != wanted:
            raise BenchError("The server's reply is not the expected one.")


def http(data: bytes, body: bytes, connections: int = 64) -> Load:
    def check(sock: socket.socket) -> bytes:
        head = read_head(sock, 200)
        expect(sock, body)
        return head + body

    return lambda server, seconds: _pump(server, seconds, connections, data, check, data)


def frames(payload: str | bytes) -> tuple[bytes, bytes]:
    """A WebSocket message as a client sends it, and as it comes back."""
    frame = (
        Frame(Opcode.TEXT, payload.encode()) if isinstance(payload, str) else Frame(Opcode.BINARY, payload)
    )
    return frame.serialize(mask=True), frame.serialize(mask=False)


def websocket(payload: str | bytes, connections: int = 16) -> Load:
    message, echo = frames(payload)

    def check(sock: socket.socket) -> bytes:
        read_head(sock, 101)
        sock.sendall(message)
        expect(sock, echo)
        return echo

    return lambda server, seconds: _pump(server, seconds, connections, UPGRADE, check, message)


def _pump(
    server: Server,
    seconds: float,
    connections: int,
    opening: bytes,
    check: Callable[[socket.socket], bytes],
    message: bytes,
) -> Run:
    """Each connection first sends `opening`. `check` takes it from there, and returns a reply to `message`."""
    with ExitStack() as stack, running_on(LOAD_CPU), select.epoll() as poller:
        socks: dict[int, socket.socket] = {}
        while missing := min(connections - len(socks), _OPENED_AT_ONCE):
            batch = [stack.enter_context(server.connect()) for _ in range(missing)]
            for sock in batch:
                socks[sock.fileno()] = sock
                sock.sendall(opening)
            *_, reply = map(check, batch)
        size, start = len(reply), reply[:12]
        owed, buffer = dict.fromkeys(socks, size), bytearray(2**18)
        for sock in socks.values():
            sock.settimeout(None)  # a time-out would add a poll to every call
            poller.register(sock, select.EPOLLIN)
        served = errors = 0
        before, client_before, began = server.cpu(), time.thread_time(), time.perf_counter()
        for sock in socks.values():
            sock.sendall(message)
        while (elapsed := time.perf_counter() - began) < seconds:
            for fd, _ in poller.poll(0.1):
                got = socks[fd].recv_into(buffer)
                if not 0 < got <= owed[fd] or (owed[fd] == size and not buffer.startswith(start[:got])):
                    errors += 1
                    poller.unregister(fd)
                elif got < owed[fd]:
                    owed[fd] -= got
                else:
                    served += 1
                    owed[fd] = size
                    socks[fd].sendall(message)
        run = Run(served, errors, elapsed, server.cpu() - before, time.thread_time() - client_before)
    server.settle()
    return run
