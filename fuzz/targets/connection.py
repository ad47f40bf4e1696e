"""A client's bytes, into a WSGI app and a handler. The answers must not depend on how the bytes were cut."""

import re
import socket
from collections.abc import Callable, Iterable
from typing import Any

from fuzz.rig import CUT, HTTP_WORDS, REQUESTS, Rig
from prefork.adapters.handler import HandlerAdapter
from prefork.adapters.messages import Request
from prefork.adapters.wsgi import WsgiAdapter
from prefork.config import Settings

SEEDS, WORDS = REQUESTS, HTTP_WORDS

# What may differ: the time, and an invitation to send a body that has come already.
_INCIDENTAL = re.compile(rb"(?i)\r\ndate: [^\r]*|HTTP/1.1 100 Continue\r\n\r\n")
_STATUS = re.compile(rb"HTTP/1\.1 (\d{3}) ")


def _wsgi(environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
    start_response("200 OK", [])
    yield repr({name: value for name, value in environ.items() if name.isupper()}).encode().hex().encode()
    yield environ["wsgi.input"].read().hex().encode()


def _handler(request: Request) -> str:
    seen = (request.method, request.path, request.query, dict(request.headers), request.body, request.client)
    return repr(seen).encode().hex()


_on_wsgi, _on_handler = _RIGS = [Rig(Settings(timeout=0, max_body=1000), blocking=True) for _ in range(2)]
_on_wsgi.lane.app = WsgiAdapter(_wsgi, _on_wsgi.lane.settings, _on_wsgi.lane.site.space).serve
_on_handler.lane.app = HandlerAdapter(_handler, _on_handler.lane.site.space).serve


def _answers(rig: Rig, pieces: list[bytes]) -> bytes:
    client = rig.connect()
    with client.sock:
        for piece in pieces:
            client.say(piece)
            rig.run(client)
        if not client.ended:
            client.sock.shutdown(socket.SHUT_WR)
        rig.run(client)
    rig.run()
    assert client.ended and not rig.lane.transports, "the connection outlives its client"
    return _INCIDENTAL.sub(b"", client.heard)


def check(data: bytes) -> None:
    rig, pieces = _RIGS[len(data) % 2], data.split(CUT)
    whole = _answers(rig, [b"".join(pieces)])
    statuses = _STATUS.findall(whole)
    assert b"500" not in statuses and all(each == b"200" for each in statuses[:-1]), whole
    if len(pieces) > 1:
        cut = _answers(rig, pieces)
        # A request with two faults may be refused for either, and garbage before its end has come.
        assert _served(cut) == _served(whole), (whole, cut)


def _served(answers: bytes) -> bytes:
    return re.split(rb"HTTP/1\.1 [45]", answers)[0]
