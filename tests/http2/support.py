"""An HTTP/2 client that sends exactly the frames that it is told to. It shares no code with the server."""

import socket
import ssl
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from jh2.hpack import Decoder, Encoder

from tests.support import GUARD

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = (
    range(10)
)
END_STREAM, ACK, END_HEADERS, PADDED, PRIORITISED = 1, 1, 4, 8, 32
NO_ERROR, PROTOCOL_ERROR, INTERNAL_ERROR, FLOW_CONTROL_ERROR, _, STREAM_CLOSED, FRAME_SIZE_ERROR = range(7)
REFUSED_STREAM, CANCEL, COMPRESSION_ERROR, _, ENHANCE_YOUR_CALM = range(7, 12)
WIDEST = 2**31 - 1


class Frame(NamedTuple):
    kind: int
    flags: int
    stream: int
    payload: bytes


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def setting(key, value):
    return frame(SETTINGS, payload=key.to_bytes(2) + value.to_bytes(4))


def window_update(stream, size):
    return frame(WINDOW_UPDATE, 0, stream, size.to_bytes(4))


def reset(stream):
    return frame(RST_STREAM, 0, stream, CANCEL.to_bytes(4))


def fields(path="/", method="GET", *more):
    return [(":method", method), (":scheme", "https"), (":authority", "test"), (":path", path), *more]


def block_frames(stream, block, end=True):
    pieces = [block[at : at + 16384] for at in range(0, len(block), 16384)] or [b""]
    return b"".join(
        frame(
            CONTINUATION if n else HEADERS,
            (END_STREAM if end and not n else 0) | (END_HEADERS if n == len(pieces) - 1 else 0),
            stream,
            piece,
        )
        for n, piece in enumerate(pieces)
    )


def headers(stream, pairs=None, end=True):
    """With no use of the dynamic table, so that it may be sent on any connection."""
    never_indexed = [(name, value, True) for name, value in (fields() if pairs is None else pairs)]
    return block_frames(stream, Encoder().encode(never_indexed, huffman=False), end)


def split_frames(data):
    """The whole frames in `data`, and the rest."""
    found, at = [], 0
    while len(data) - at >= 9 and len(data) >= (end := at + 9 + int.from_bytes(data[at : at + 3])):
        found.append(
            Frame(data[at + 3], data[at + 4], int.from_bytes(data[at + 5 : at + 9]), data[at + 9 : end])
        )
        at = end
    return found, data[at:]


@dataclass
class Reply:
    statuses: list = field(default_factory=list)
    headers: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    ended: bool = False
    reset: int | None = None
    room: int = 65535  # for the request's body

    @property
    def status(self):
        return self.statuses[-1] if self.statuses else None

    @property
    def text(self):
        return self.body.decode()

    @property
    def done(self):
        return self.ended or self.reset is not None


class Client:
    """Each stream gets `window` and no more, unless the test grants it. The connection's window is ample."""

    def __init__(self, sock, window=WIDEST):
        self.sock = sock
        self.replies = defaultdict(Reply)
        self.goaways = []  # each is the last stream, the code and the reason
        self.answers_pings = True
        self.closed = False
        self._next, self._pongs, self._unread, self._block = 1, 0, b"", b""
        self._decoder = Decoder(1 << 20)
        sock.settimeout(GUARD)
        self.send(PREFACE + setting(4, window) + window_update(0, WIDEST - 65535))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sock.close()

    def send(self, data):
        self.sock.sendall(data)

    def new_stream(self):
        self._next += 2
        return self._next - 2

    def begin(self, path="/", method="GET", *more, end=True):
        self.send(headers(stream := self.new_stream(), fields(path, method, *more), end))
        return stream

    def upload(self, stream, body, end=True):
        reply = self.replies[stream]
        while body:
            self.until(lambda: reply.room or reply.reset is not None)
            if reply.reset is not None:
                return
            size = min(reply.room, 16384, len(body))
            self.send(frame(DATA, 0, stream, bytes(body[:size])))
            reply.room, body = reply.room - size, memoryview(body)[size:]
        if end:
            self.send(frame(DATA, END_STREAM, stream))

    def ask(self, path="/", method="GET", *more, body=None):
        stream = self.begin(path, method, *more, end=body is None)
        if body is not None:
            self.upload(stream, body)
        return self.wait(stream)

    def wait(self, stream):
        self.until(lambda: self.replies[stream].done)
        return self.replies[stream]

    def sync(self):
        """Until the server has read all that was sent."""
        expected = self._pongs + 1
        self.send(frame(PING, payload=bytes(8)))
        self.until(lambda: self._pongs >= expected)

    def until(self, condition):
        while not condition():
            assert not self.closed, f"the connection closed: {self.goaways}"
            self.read()

    def read_to_end(self):
        self.until(lambda: self.closed)

    def read(self):
        try:
            data = self.sock.recv(1 << 18)
        except (ConnectionResetError, ssl.SSLEOFError):
            data = b""
        self.closed = not data
        found, self._unread = split_frames(self._unread + data)
        for each in found:
            self._take(*each)

    def _take(self, kind, flags, stream, payload):
        assert len(payload) <= 16384
        reply = self.replies[stream]
        if kind in (HEADERS, CONTINUATION):
            self._block += payload
            if flags & END_HEADERS:
                reply.headers, self._block = dict(self._decoder.decode(self._block)), b""
                reply.statuses.append(int(reply.headers.pop(":status")))
        elif kind == DATA:
            reply.body += payload
        elif kind == RST_STREAM:
            reply.reset = int.from_bytes(payload)
        elif kind == WINDOW_UPDATE:
            reply.room += int.from_bytes(payload)
        elif kind == GOAWAY:
            self.goaways.append(
                (int.from_bytes(payload[:4]), int.from_bytes(payload[4:8]), payload[8:].decode())
            )
        elif kind == PING and flags & ACK:
            self._pongs += 1
        elif kind == PING and self.answers_pings:
            self.send(frame(PING, ACK, 0, payload))
        reply.ended |= kind in (HEADERS, DATA) and bool(flags & END_STREAM)


def connect(server, **options):
    sock = socket.create_connection((server.host, server.port), GUARD)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if server.url.startswith("https"):
        context = ssl.create_default_context(cafile=server.authority)
        context.set_alpn_protocols(["h2"])
        sock = context.wrap_socket(sock, server_hostname=server.host)
        assert sock.selected_alpn_protocol() == "h2"
    return Client(sock, **options)
