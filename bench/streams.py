"""The varied load over HTTP/2, which neither wrk nor h2load can send.

Every frame is encoded before the clock starts, and of an answer only the frames' heads are read. So this
costs less for a request, in Python, than any server does.
"""

import select
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import islice

from jh2.connection import H2Connection

from bench.lineup import Load
from bench.processes import LOAD_CPU, running_on
from bench.servers import Server
from bench.visitors import Visitors
from bench.wires import as_fields
from bench.wrk import Run

_DATA, _HEADERS, _RESET, _SETTINGS, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
_END_STREAM, _ACK, _END_HEADERS = 1, 1, 4
_HEAD = struct.Struct("!IBI")  # length and type, flags, stream
_STATUS_200 = b"\x88"  # its index in HPACK's static table, at most after a change of the table's size
_PREPARED = 64_000
"""Requests that a turn may use. One that runs out ends early."""


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(_SETTINGS, 0, 0)
_PREFACE += _frame(_WINDOW_UPDATE, 0, 0, (2**30).to_bytes(4))


def _encoded(visitors: Visitors) -> Iterator[bytes]:
    """One connection's requests, each as its frames. HPACK ties them to this order."""
    encoder = H2Connection().encoder
    for index, request in enumerate(visitors):
        (fields, body), stream = as_fields(request), 2 * index + 1
        block = encoder.encode([(name, value, False) for name, value in fields], huffman=True)
        head = _frame(_HEADERS, _END_HEADERS | (0 if body else _END_STREAM), stream, block)
        yield head + _frame(_DATA, _END_STREAM, stream, body) if body else head


@cache
def _prepare(visitors: Visitors, connections: int) -> list[list[bytes]]:
    return [list(islice(_encoded(visitors), _PREPARED // connections)) for _ in range(connections)]


class _Client:
    """One connection, which opens a stream for each one that ends."""

    def __init__(self, sock: socket.socket, requests: list[bytes]) -> None:
        self.sock = sock
        self.ended = self.errors = 0
        self.spent = False
        self._requests = iter(requests)
        self._unread = b""

    def send(self, count: int) -> None:
        batch = list(islice(self._requests, count))
        self.spent = len(batch) < count
        self.sock.sendall(b"".join(batch))

    def receive(self) -> None:
        # More than a TLS record holds, so that nothing is left where epoll cannot see it.
        if not (more := self.sock.recv(2**16)):
            raise ConnectionResetError("The server closed an HTTP/2 connection.")
        data, at, before = self._unread + more, 0, self.ended
        while len(data) - at >= _HEAD.size:
            length_and_kind, flags, _ = _HEAD.unpack_from(data, at)
            kind, start = length_and_kind & 0xFF, at + _HEAD.size
            if (end := start + (length_and_kind >> 8)) > len(data):
                break
            if kind <= _HEADERS:
                self.ended += flags & _END_STREAM
                self.errors += kind == _HEADERS and _STATUS_200 not in data[start : start + 4]
            elif kind == _SETTINGS and not flags & _ACK:
                self.sock.sendall(_frame(_SETTINGS, _ACK, 0))
            elif kind in (_RESET, _GOAWAY):
                raise ConnectionResetError(f"The server refused HTTP/2 streams: {data[at:end]!r}")
            at = end
        self._unread = data[at:]
        if self.ended > before:
            self.send(self.ended - before)


def load(visitors: Visitors, connections: int, streams: int) -> Load:
    def run(server: Server, seconds: float) -> Run:
        with ExitStack() as stack, running_on(LOAD_CPU), select.epoll() as poller:
            clients = {}
            for requests in _prepare(visitors, connections):
                sock = stack.enter_context(server.connect(http2=True))
                sock.sendall(_PREFACE)
                poller.register(sock, select.EPOLLIN)
                clients[sock.fileno()] = _Client(sock, requests)
            before, client_before, began = server.cpu(), time.thread_time(), time.perf_counter()
            for client in clients.values():
                client.send(streams)
            spent = False
            while (elapsed := time.perf_counter() - began) < seconds and not spent:
                for fd, _ in poller.poll(0.1):
                    clients[fd].receive()
                    spent |= clients[fd].spent
            client_cpu, used = time.thread_time() - client_before, server.cpu() - before
        server.settle()
        errors = sum(client.errors for client in clients.values())
        return Run(
            sum(client.ended for client in clients.values()) - errors, errors, elapsed, used, client_cpu
        )

    return run
