"""--admin. The master answers probes and scrapes itself, so they never wait for a worker.

It only peeks at a connection until the request line shows whose it is, and passes the rest to the dashboard's
worker unread. Nothing here blocks, and callers are bounded in number and time.
"""

import re
import socket
from collections.abc import Callable
from functools import partial

from prefork.http.answer import Answer
from prefork.http.errors import BadMessage
from prefork.http.h1.fields import FieldParser
from prefork.http.h1.reader import RequestReader
from prefork.http.h1.writer import ResponseWriter, parting_words
from prefork.http.head import Head
from prefork.process.listeners import Listener
from prefork.process.poller import BROKEN, PEER_CLOSED, READ, WRITE
from prefork.supervisor.reporting import accepting, metrics, status
from prefork.supervisor.reporting.view import View

_OURS = re.compile(rb"\s*\S+ (?:(?i:http)://[^/ ]+)?/(?:healthz|readyz|metrics)[ ?]").match
_PEEK = 1024
_PEEK_AGAIN = 0.02  # bytes that were only peeked at keep a socket readable, so more must be awaited by timer
_MOST_CALLERS = 16  # a newcomer displaces the oldest, so stalled ones cannot keep a probe out
_PATIENCE = 10.0
_TEXT = "text/plain; charset=utf-8"


class Admin:
    def __init__(self, view: View, listener: Listener) -> None:
        self._view = view
        self._reactor = view.supervisor.reactor
        self._callers: list[socket.socket] = []  # oldest first
        accepting.accept_from(view.supervisor, listener, self._on_caller)
        view.supervisor.on("stopped", self._on_stopped)

    def _on_stopped(self) -> None:
        while self._callers:
            self._forget(self._callers[0]).close()

    def _on_caller(self, sock: socket.socket) -> None:
        if len(self._callers) >= _MOST_CALLERS:
            self._forget(self._callers[0]).close()
        self._callers.append(sock)
        self._reactor.call_later(_PATIENCE, lambda: self._forget(sock).close())
        self._when(sock, READ | PEER_CLOSED, partial(self._peek, sock), at_once=True)

    def _when(self, sock: socket.socket, mask: int, step: Callable[[int], object], at_once: bool) -> None:
        """Take `step` each time that the caller is ready for it."""

        def attempt(events: int) -> None:
            try:
                step(events)
            except BlockingIOError:
                pass
            except OSError:
                self._forget(sock).close()

        if sock in self._callers:
            self._reactor.watch(sock.fileno(), mask, attempt)
            if at_once:
                attempt(0)

    def _forget(self, sock: socket.socket) -> socket.socket:
        if sock in self._callers:
            self._callers.remove(sock)
            self._reactor.unwatch(sock.fileno())
        return sock

    def _peek(self, sock: socket.socket, events: int) -> None:
        start = sock.recv(_PEEK, socket.MSG_PEEK)
        if _OURS(start):
            self._when(sock, READ, partial(self._read, sock, RequestReader(FieldParser())), at_once=True)
        elif b"\n" in start.lstrip() or len(start) == _PEEK:
            self._pass_on(sock)
        elif not start or events & (BROKEN | PEER_CLOSED):
            self._forget(sock).close()
        else:
            self._reactor.unwatch(sock.fileno())
            again = partial(self._when, sock, READ | PEER_CLOSED, partial(self._peek, sock), at_once=False)
            self._reactor.call_later(_PEEK_AGAIN, again)

    def _pass_on(self, sock: socket.socket) -> None:
        supervisor, desk = self._view.supervisor, self._view.desks.get("dashboard")
        if not desk:
            self._reply(sock, parting_words(404))
        elif desk.connections >= supervisor.descriptor_limit // 32:  # The rest are for the app's clients.
            self._reply(sock, parting_words(503, "The dashboard has too many connections."))
        else:
            desk.admit(self._forget(sock).detach())

    def _read(self, sock: socket.socket, reader: RequestReader, _events: int) -> None:
        try:
            if head := reader.head(_receive(sock)):
                self._reply(sock, self._answer(head))
        except BadMessage as error:
            self._reply(sock, parting_words(error.status, str(error)))

    def _answer(self, head: Head) -> bytes:
        if head.method not in ("GET", "HEAD"):
            return parting_words(405, "", ("allow", "GET, HEAD"))
        code, kind, text = 200, _TEXT, "ok\n"
        if head.raw_path == b"/metrics":
            kind, text = metrics.CONTENT_TYPE, metrics.exposition(self._view)
        elif head.raw_path == b"/readyz" and (reason := status.why_not_ready(self._view.supervisor)):
            code, text = 503, f"{reason}\n"
        answer, body = Answer(code, [("content-type", kind), ("cache-control", "no-store")]), text.encode()
        writer = ResponseWriter(head, answer, False, len(body))
        return writer.opening + (b"" if writer.mute else body)

    def _reply(self, sock: socket.socket, data: bytes) -> None:
        self._when(sock, WRITE, partial(self._write, sock, bytearray(data)), at_once=True)

    def _write(self, sock: socket.socket, unsent: bytearray, _events: int) -> None:
        del unsent[: sock.send(unsent)]
        if not unsent:
            sock.shutdown(socket.SHUT_WR)  # Closing with input unread would send a reset.
            self._when(sock, READ, lambda _events: _receive(sock), at_once=False)


def _receive(sock: socket.socket) -> bytes:
    if not (data := sock.recv(1 << 16)):
        raise ConnectionResetError
    return data
