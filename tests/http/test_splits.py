"""However the bytes are split, the result is the same."""

import socket
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode

from prefork.adapters.websocket_wire import Wire
from prefork.http.errors import BadMessage
from prefork.http.h1.fields import FieldParser
from prefork.http.h1.reader import RequestReader
from tests.http.support import HANDSHAKE, INTERFACES, chunked
from tests.support import request_bytes

_TRICKY = st.sampled_from(
    [b"\r\n", b"\r\n\r\n", b"0\r\n\r\n", b"GET / HTTP/1.1\r\n", b"\n", b" ", b":", b"\0"]
)
_PIECE = _TRICKY | st.binary(min_size=1, max_size=20)


@st.composite
def requests(draw):
    """A request's bytes, and its body."""
    pieces = draw(st.lists(_PIECE, max_size=3))
    body, before = b"".join(pieces), draw(st.sampled_from([b"", b"\r\n"]))
    if draw(st.booleans()):
        return before + request_bytes("/echo", "POST", body=body), body
    trailer = draw(st.sampled_from([b"", b"Sum: 1\r\n"]))
    head = request_bytes("/echo", "POST", {"Transfer-Encoding": "chunked"})
    return before + head + chunked(*pieces)[:-2] + trailer + b"\r\n", body


def splits(draw, data):
    cuts = [0, *sorted(draw(st.sets(st.integers(0, len(data)), max_size=8))), len(data)]
    return [piece for start, end in pairwise(cuts) if (piece := data[start:end])]


def read_all(pieces):
    """The whole requests, then the status of the refusal if there was one."""
    reader, found, head, body = RequestReader(FieldParser()), [], None, b""
    try:
        for data in pieces:
            while data or reader.buffer:
                if head is None:
                    head, data = reader.head(data), b""
                    if head is None:
                        break
                if reader.in_body:
                    body, data = body + reader.body(data), b""
                    if reader.in_body:
                        break
                found.append((head.line, head.headers(), body))
                head, body = None, b""
    except BadMessage as error:
        found.append(error.status)
    return found


@given(st.lists(requests(), min_size=1, max_size=4), st.data())
def test_good_requests_are_read_alike(sent, data):
    whole = b"".join(raw for raw, _ in sent)
    for pieces in ([whole], splits(data.draw, whole), [bytes([byte]) for byte in whole]):
        assert [body for *_, body in read_all(pieces)] == [body for _, body in sent]


@settings(max_examples=300)
@given(st.lists(requests(), min_size=1, max_size=3), _PIECE, st.integers(0, 2), st.data())
def test_damaged_requests_are_read_or_refused_alike(sent, damage, dropped, data):
    whole = b"".join(raw for raw, _ in sent)
    at = data.draw(st.integers(0, len(whole)))
    whole = whole[:at] + damage + whole[at + dropped :]
    assert (
        read_all([whole]) == read_all(splits(data.draw, whole)) == read_all(bytes([byte]) for byte in whole)
    )


@pytest.fixture(scope="module", params=INTERFACES)
def server(request, serve_for_module):
    return serve_for_module(f"sample:{request.param}")


@settings(max_examples=25)
@given(st.lists(requests(), min_size=1, max_size=4), st.data())
def test_a_real_server_answers_alike(server, sent, data):
    with server.connect() as client, server.connect() as other:
        client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in splits(data.draw, b"".join(raw for raw, _ in sent)):
            client.send(piece)
            other.ask()  # By its answer, the one worker has had a turn in which to read the piece.
        assert [client.read().body for _ in sent] == [body for _, body in sent]


@given(st.lists(st.text() | st.binary() | st.sampled_from([126, 70_000]).map(bytes), max_size=5), st.data())
def test_websocket_messages_are_read_alike(messages, data):
    frames = []
    for message in messages:
        kind, payload = (
            (Opcode.TEXT, message.encode()) if isinstance(message, str) else (Opcode.BINARY, message)
        )
        *firsts, last = splits(data.draw, payload) if payload and data.draw(st.booleans()) else [payload]
        for fragment in firsts:
            frames += [Frame(kind, fragment, fin=False), Frame(Opcode.PING, b"p")]
            kind = Opcode.CONT
        frames.append(Frame(kind, last))
    pongs, found = [], []
    wire = Wire(RequestReader(FieldParser()).head(request_bytes(headers=HANDSHAKE)), 0, False, pongs.append)
    for piece in splits(data.draw, b"".join(frame.serialize(mask=True) for frame in frames)):
        wire.feed(piece)
        found += iter(wire.next_message, None)
    assert found == messages
    assert pongs == [b"\x8a\x01p" for frame in frames if frame.opcode is Opcode.PING]
