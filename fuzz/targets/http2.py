"""A client's frames, after its preface, to a lane whose app echoes. Nothing may be left over once the client goes."""

from jh2.hpack import Decoder

from fuzz.rig import CUT, Rig
from prefork.config import Settings
from prefork.http.answer import Answer
from prefork.http.h2 import frames
from prefork.http.h2.frames import END_HEADERS, END_STREAM, frame
from prefork.server.http2 import Http2Session
from prefork.server.request import Exchange, Request

_POST = b"\x83\x86\x84\x41\x01a"
_SOCKET = b"\x02\x07CONNECT\x86\x84\x41\x01a\x00\x09:protocol\x09websocket"
_LENGTH = b"\x5c\x013"
_FRAMES = [
    frame(frames.SETTINGS, 0, 0, b"\0\4\0\0\0\2"),
    frame(frames.HEADERS, END_HEADERS, 1, _POST + _LENGTH),
    frame(frames.DATA, END_STREAM, 1, b"abc"),
    frame(frames.WINDOW_UPDATE, 0, 1, b"\0\0\0\1"),
    frame(frames.HEADERS, frames.PADDED | frames.PRIORITISED, 3, bytes(6) + _POST),
    frame(frames.CONTINUATION, END_HEADERS, 3),
    frame(frames.DATA, 0, 3, b"abc"),
    frame(frames.HEADERS, END_HEADERS | END_STREAM, 3, b"\x90"),
    frame(frames.RST_STREAM, 0, 3, bytes(4)),
    frame(frames.HEADERS, END_HEADERS, 5, _SOCKET),
    frame(frames.DATA, END_STREAM, 5, b"abc"),
    frame(frames.PING, frames.ACK, 0, b"lastcall"),
]
SEEDS = [joint.join(_FRAMES[start:]) for joint in (b"", CUT) for start in (0, 1)]
WORDS = [CUT, _POST, _SOCKET, _LENGTH, b"\x02\x04HEAD", b"\x63\x0c100-continue", *_FRAMES]


class _Echo(Exchange):
    """It reads only while its answer is being taken."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.size = 0
        self.closed = False
        self.switched = request.head.wants_websocket
        if self.switched:
            request.switch(Answer(200), self)
        else:
            request.exchange = self
            request.start(Answer(200))
            self.on_body(request.body, request.more)

    def on_body(self, piece: bytes, more: bool) -> None:
        request = self.request
        assert not (self.closed or request.over)
        self.size += len(piece)
        if self.switched:
            request.send(piece)
        else:
            declared = request.head.length
            assert declared is None or (self.size <= declared if more else self.size == declared)
            request.write(piece, last=not more)
        request.set_reading(not request.congested)

    def on_writable(self) -> None:
        self.request.set_reading(True)

    def on_eof(self) -> None:
        self.request.hang_up()

    def on_close(self) -> None:
        assert self.request.over and not self.closed
        self.closed = True


def _app(request: Request) -> None:
    _echoes.append(_Echo(request))


_echoes: list[_Echo] = []
_rig = Rig(Settings(timeout=0, max_body=64), blocking=False)
_rig.lane.app = _app


def check(data: bytes) -> None:
    _echoes.clear()
    client = _rig.connect()
    [transport] = _rig.lane.transports.values()
    transport.session = session = Http2Session(_rig.lane, transport)
    client.say(frames.PREFACE + frame(frames.SETTINGS, 0, 0))
    try:
        for piece in data.split(CUT):
            client.say(piece)
            _rig.run(client)
            assert transport.session is not session or session.requests.keys() == {
                each.id for each in session.streams.open.values() if each.sending
            }
    finally:
        client.close()
        _rig.run(client)
    assert not (_rig.lane.transports or session.requests), "the connection outlives its client"
    assert all(each.request.over for each in _echoes)
    _check_frames(client.heard)


def _check_frames(data: bytes) -> None:
    at, decoder, ended = 0, Decoder(), set[int]()
    while at < len(data):
        word, flags, stream = frames.HEADER.unpack_from(data, at)
        start, at, kind = at + 9, at + 9 + (word >> 8), word & 0xFF
        if kind in (frames.HEADERS, frames.DATA):
            assert stream not in ended, "a frame after the end of its stream"
        if kind == frames.HEADERS:
            assert decoder.decode(data[start:at])[0][0] == ":status"
        if kind == frames.RST_STREAM or (kind in (frames.HEADERS, frames.DATA) and flags & END_STREAM):
            ended.add(stream)
    assert at == len(data)
