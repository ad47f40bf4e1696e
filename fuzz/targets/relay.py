"""A client's bytes and, after a line of "====", its backend's, through the proxy. Each must hear only HTTP."""

import os
import socket

import httptools

from fuzz.rig import CUT, HTTP_WORDS, REQUESTS, Peer, Rig
from prefork.config import Settings
from prefork.http.h1.fields import FieldParser
from prefork.http.h1.reader import RequestReader
from prefork.proxy.app import Proxy

_THEN = b"\n====\n"
_ANSWERS = [
    b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nSet-Cookie: a\r\n\r\nhi\xfeHTTP/1.1 204 No Content\r\n\r\n",
    b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nh\xfei\r\n0\r\n\r\n",
    b"HTTP/1.0 500 Oops\r\nConnection: close, X\r\nX: y\r\n\r\nuntil \xfethe end",
    b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframes",
]
SEEDS = [request + _THEN + answer for request in REQUESTS for answer in _ANSWERS]
WORDS = [*HTTP_WORDS, _THEN, b"HTTP/1.1 304 ", b"HTTP/1.1 100 \r\n\r\n"]

_PATH = f"\0prefork-fuzz-{os.getpid()}"
_listener = socket.create_server(_PATH, family=socket.AF_UNIX)
_listener.setblocking(False)
_rig = Rig(Settings(timeout=0, route=("/=backend",)), blocking=False)
_proxy = Proxy(_rig.lane.settings, _rig.reactor)
_rig.lane.app = _proxy.serve


def check(data: bytes) -> None:
    request, _, answer = data.partition(_THEN)
    _proxy.update("backend", {"unix:backend": [f"unix:{_PATH}"]})
    client, backends = _rig.connect(), list[Peer]()

    def run() -> None:
        _rig.run(client, *backends)
        try:
            backends.append(Peer(_listener.accept()[0]))
        except BlockingIOError:
            return
        run()

    for piece in request.split(CUT):
        client.say(piece)
        run()
    for piece in answer.split(CUT):
        if backends:
            backends[-1].say(piece)
            run()
    for backend in backends:  # The list grows as the proxy tries again.
        backend.close()
        run()
    client.close()
    _proxy.update("backend", {})
    run()
    assert not _rig.lane.transports, "the connection outlives its client"
    if b"HTTP/1.1 101 " not in client.heard:  # After that, anything goes.
        for backend in backends:
            _check_requests(backend.heard)
        if b"HEAD" not in request.replace(CUT, b""):  # or the parser would wait for a body
            httptools.HttpResponseParser(None).feed_data(client.heard)


def _check_requests(data: bytes) -> None:
    reader = RequestReader(FieldParser())
    while reader.head(data):
        data = b""
        if reader.in_body:
            reader.body(b"")
        if reader.in_body:
            break
