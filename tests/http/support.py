"""What several of the HTTP tests need."""

import socket
from contextlib import suppress
from pathlib import Path

import psutil
from websockets.sync.client import connect

from tests.support import GUARD, request_bytes

INTERFACES = ["handler", "async_handler", "wsgi", "asgi"]
HANDSHAKE = {
    "Connection": "keep-alive, Upgrade",
    "Upgrade": "WebSocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}


def websocket(server, path="/", **options):
    url = server.url.replace("http", "ws") + path
    sock = socket.create_connection((server.host, server.port))  # so that no proxy is looked for
    return connect(url, open_timeout=GUARD, close_timeout=1, sock=sock, max_size=None, **options)


def bare_websocket(server, path="/", early=b""):
    """A connection that has switched, and does nothing by itself."""
    client = server.connect().send(request_bytes(path, headers=HANDSHAKE) + early)
    assert client.file.readline().startswith(b"HTTP/1.1 101")
    while client.file.readline().strip():
        pass
    return client


def chunked(*pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (*pieces, b""))


def send_until_stalled(sock, piece, most=200 << 20):
    """How much of an endless repetition of `piece` the other side takes before it stops reading."""
    sent = 0
    sock.settimeout(0.5)
    try:
        while sent < most:
            sent += sock.send(piece[sent % len(piece) :])
    except TimeoutError:
        pass
    sock.settimeout(GUARD)
    return sent


def memory(server):
    """Of all the workers, in MB."""
    return sum(psutil.Process(pid).memory_info().rss for pid in server.workers()) >> 20


def open_files(server):
    """What the workers' descriptors lead to. A temporary file's name ends with "(deleted)"."""
    links = [link for pid in server.workers() for link in Path(f"/proc/{pid}/fd").iterdir()]
    found = []
    for link in links:
        with suppress(FileNotFoundError):
            found.append(str(link.readlink()))
    return found
