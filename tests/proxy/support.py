"""Backends that do exactly what a test says, on plain sockets."""

import http.client
import itertools
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass

from tests.support import GUARD, until


@dataclass
class Seen:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes = b""


class Peer:
    """The backend's end of one connection."""

    def __init__(self, backend, sock):
        self.backend = backend
        self.sock = sock
        self.file = sock.makefile("rb")
        self.send = sock.sendall

    def head(self):
        """Raises EOFError when the proxy closes. Probes are answered on the way, unless the backend is deaf."""
        line = self.file.readline()
        if not line:
            raise EOFError
        method, target, _ = line.decode("latin-1").split()
        seen = Seen(method, target, http.client.parse_headers(self.file))
        if target == "*":
            self.backend.probes += 1
            if self.backend.answers_probes:
                self.answer(b"")
            raise EOFError
        self.backend.requests.append(seen)
        return seen

    def request(self):
        seen = self.head()
        if seen.headers["Transfer-Encoding"]:
            while size := int(self.file.readline(), 16):
                seen.body += self.file.read(size + 2)[:-2]
            self.file.readline()
        else:
            seen.body = self.file.read(int(seen.headers["Content-Length"] or 0))
        return seen

    def answer(self, body, headers=b""):
        self.send(b"HTTP/1.1 200 OK\r\n%bContent-Length: %d\r\n\r\n%b" % (headers, len(body), body))

    def wait_closed(self):
        with suppress(ConnectionError):
            self.file.read()

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def tell_address(peer):
    while True:
        peer.request()
        peer.answer(peer.backend.address.encode())


def saying(*pieces):
    """A script that answers one request with these bytes, and closes."""

    def script(peer):
        peer.request()
        for piece in pieces:
            peer.send(piece)

    return script


def stay_silent(peer):
    peer.request()
    peer.wait_closed()


class Backend:
    """Runs `script(peer)` on a thread for each connection. Until `listen`, its port refuses connections."""

    def __init__(self, script):
        self.script = script
        self.requests = []
        self.accepted = self.ended = self.probes = 0
        self.answers_probes = False
        self._socks = [socket.socket()]
        self._socks[0].bind(("127.0.0.1", 0))
        self.port = self._socks[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def listen(self):
        self._socks[0].listen(128)
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def _accept(self):
        with suppress(OSError):
            while True:
                sock, _ = self._socks[0].accept()
                sock.settimeout(GUARD)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.accepted += 1
                self._socks.append(sock)
                threading.Thread(target=self._serve, args=(sock,), daemon=True).start()

    def _serve(self, sock):
        peer = Peer(self, sock)
        with sock, peer.file, suppress(OSError, EOFError):
            self.script(peer)
        self.ended += 1

    def close(self):
        for sock in self._socks:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        self._socks[0].close()


def route(*backends, prefix="/"):
    return "--route", f"{prefix}={','.join(each.address for each in backends)}"


def answerers(proxy, count=12, path="/"):
    with proxy.connect() as client:
        return {client.ask(path).text for _ in range(count)}


def wait_answerers(proxy, expected, path="/"):
    until(lambda: answerers(proxy, path=path) == set(expected), f"answers from {expected}")


class Load:
    """Keep-alive clients that POST or GET numbered requests for the length of a `with` block."""

    def __init__(self, proxy, method, clients=4):
        self.answered, self.failed = [], []
        self._running = True
        self._threads = [threading.Thread(target=self._run, args=(proxy, method, n)) for n in range(clients)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.flow()
        return self

    def __exit__(self, *_):
        self._running = False
        for thread in self._threads:
            thread.join()

    def flow(self, count=50):
        goal = len(self.answered) + count
        until(lambda: len(self.answered) >= goal or self.failed, "more answers")

    def _run(self, proxy, method, number):
        names = (f"{number}-{count}" for count in itertools.count())
        try:
            while self._running:
                with proxy.connect() as client:
                    self._converse(client, method, names)
        except (OSError, http.client.HTTPException) as error:
            self.failed.append(error)

    def _converse(self, client, method, names):
        for name in names:
            reply = client.ask(f"/?note={name}", method, body=b"x" if method == "POST" else None)
            (self.answered if reply.status == 200 else self.failed).append((name, reply.text))
            if reply.headers["Connection"] == "close" or not self._running:
                return
