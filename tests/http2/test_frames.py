"""RFC 9113's rules and our limits, on bytes alone, with a clock that the test controls."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jh2.hpack import Decoder, Encoder, HPACKError

from prefork.http.answer import Answer
from prefork.http.h2.connection import Connection
from prefork.http.h2.frames import ConnectionFault
from prefork.http.h2.hpack import FieldDecoder, encode_answer
from tests.http2 import support as h2
from tests.http2.support import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    HEADERS,
    PADDED,
    PING,
    PRIORITY,
    RST_STREAM,
    SETTINGS,
    WIDEST,
    block_frames,
    fields,
    frame,
    headers,
    reset,
    setting,
    window_update,
)

START = h2.PREFACE + frame(SETTINGS)
POST = headers(1, fields("/", "POST"), end=False)
BLOCK = headers(1)[9:]


def connected():
    connection = Connection()
    connection.receive(START, 0)
    connection.streams.output.clear()
    return connection


def said(connection):
    return h2.split_frames(b"".join(connection.streams.output))[0]


def resets(connection):
    return [
        (each.stream, int.from_bytes(each.payload)) for each in said(connection) if each.kind == RST_STREAM
    ]


def declaring(length):
    return headers(1, fields("/", "POST", ("content-length", str(length))), end=False)


CONNECTION_ERRORS = {
    h2.PROTOCOL_ERROR: {
        "data on no stream": frame(DATA, 0, 0, b"x"),
        "data on an idle stream": frame(DATA, 0, 1, b"x"),
        "headers on no stream": headers(0),
        "an even stream": headers(2),
        "a lower stream": headers(5) + headers(3),
        "reset of no stream": reset(0),
        "reset of an idle stream": reset(1),
        "window of an idle stream": window_update(1, 1),
        "window grows by nothing": window_update(0, 0),
        "priority of no stream": frame(PRIORITY, 0, 0, bytes([0, 0, 0, 1, 0])),
        "its own parent": frame(PRIORITY, 0, 1, bytes([0, 0, 0, 1, 0])),
        "settings on a stream": frame(SETTINGS, 0, 1),
        "ping on a stream": frame(PING, 0, 1, bytes(8)),
        "goaway on a stream": frame(h2.GOAWAY, 0, 1, bytes(8)),
        "push": POST + frame(h2.PUSH_PROMISE, END_HEADERS, 1, bytes(4)),
        "push is 2": setting(2, 2),
        "tiny frames": setting(5, 16383),
        "huge frames": setting(5, 1 << 24),
        "stray continuation": headers(1) + frame(CONTINUATION, END_HEADERS, 1),
        "continuation of another": frame(HEADERS, 0, 1, BLOCK) + frame(CONTINUATION, END_HEADERS, 3),
        "interrupted block": frame(HEADERS, 0, 1, BLOCK) + frame(0x55),
        "padding of data": POST + frame(DATA, PADDED, 1, b"\2x"),
        "padding of headers": frame(HEADERS, PADDED | END_HEADERS, 1, b"\xff" + BLOCK),
    },
    h2.FRAME_SIZE_ERROR: {
        "over 16K, before it has come": POST + frame(DATA, 0, 1, bytes(16385))[:9],
        "ping": frame(PING, 0, 0, bytes(7)),
        "reset": POST + frame(RST_STREAM, 0, 1, bytes(3)),
        "window": frame(h2.WINDOW_UPDATE, 0, 0, bytes(5)),
        "settings": frame(SETTINGS, 0, 0, bytes(5)),
        "acknowledgement": frame(SETTINGS, h2.ACK, 0, bytes(6)),
        "priority": frame(PRIORITY, 0, 1, bytes(4)),
    },
    h2.FLOW_CONTROL_ERROR: {
        "connection's window": window_update(0, WIDEST),
        "first window": setting(4, WIDEST + 1),
        "window moved by settings": POST + window_update(1, WIDEST - 65535) + setting(4, 65536),
    },
    h2.COMPRESSION_ERROR: {
        "index 0": block_frames(1, b"\x80"),
        "index beyond the table": block_frames(1, b"\xc6"),
        "cut short": block_frames(1, BLOCK + b"\x00\x01a\x05abc"),
        "no value": block_frames(1, b"\x40\x01a"),
        "late change of size": block_frames(1, BLOCK + b"\x20"),
        "table too large": block_frames(1, b"\x3f\xe2\x1f" + BLOCK),
        "long Huffman padding": block_frames(1, BLOCK + b"\x00\x01a\x82\x1f\xff"),
    },
    h2.ENHANCE_YOUR_CALM: {
        "endless block": frame(HEADERS, 0, 1) + frame(CONTINUATION, 0, 1, bytes(16384)) * 9,
        "expansion": block_frames(1, Encoder().encode([("a", "x" * 4000)]) + b"\xbe" * 40),
        "many fields": block_frames(1, b"\x90" * 1001),
    },
}


@pytest.mark.parametrize(
    ("code", "data"),
    [
        pytest.param(code, data, id=name)
        for code, cases in CONNECTION_ERRORS.items()
        for name, data in cases.items()
    ],
)
def test_a_connection_error(code, data, capfd):
    with pytest.raises(ConnectionFault) as caught:
        connected().receive(data, 0)
    assert (caught.value.code, capfd.readouterr().err) == (code, "")


@pytest.mark.parametrize("data", [b"GET / HTTP/1.1\r\n", h2.PREFACE + frame(PING, payload=bytes(8))])
def test_the_preface_is_required(data):
    with pytest.raises(ConnectionFault):
        Connection().receive(data, 0)


STREAM_ERRORS = {
    "data after the end": (h2.STREAM_CLOSED, headers(1) + frame(DATA, 0, 1, b"x")),
    "headers after the end": (h2.STREAM_CLOSED, headers(1) + headers(1)),
    "data after a reset": (h2.STREAM_CLOSED, POST + reset(1) + frame(DATA, 0, 1, b"x")),
    "beyond the window": (h2.FLOW_CONTROL_ERROR, POST + frame(DATA, 0, 1, bytes(16384)) * 4),
    "window too large": (h2.FLOW_CONTROL_ERROR, POST + window_update(1, WIDEST)),
    "window grows by nothing": (h2.PROTOCOL_ERROR, POST + window_update(1, 0)),
    "longer than declared": (h2.PROTOCOL_ERROR, declaring(1) + frame(DATA, 0, 1, b"xy")),
    "a body that was denied": (h2.PROTOCOL_ERROR, declaring(0) + frame(DATA, 0, 1, b"x")),
    "shorter than declared": (h2.PROTOCOL_ERROR, declaring(2) + frame(DATA, END_STREAM, 1, b"x")),
    "cut short by trailers": (h2.PROTOCOL_ERROR, declaring(2) + headers(1, [("a", "b")])),
    "trailers that do not end": (h2.PROTOCOL_ERROR, POST + headers(1, [("a", "b")], end=False)),
    "pseudo-header in trailers": (h2.PROTOCOL_ERROR, POST + headers(1, [(":path", "/")])),
}


@pytest.mark.parametrize(("code", "data"), STREAM_ERRORS.values(), ids=STREAM_ERRORS)
def test_a_stream_error_spares_the_connection(code, data):
    connection = connected()
    news = connection.receive(data + frame(DATA, 0, 1, b"on its way") + headers(3), 0)
    assert resets(connection) == [(1, code)]
    assert [*connection.streams.open] == [3]
    assert news[3].head.target == b"/"


CONVERSATION = b"".join(
    [
        START,
        frame(0x55, 0xFF, 7, b"unknown"),
        frame(PRIORITY, 0, 9, bytes(5)),
        frame(HEADERS, PADDED | h2.PRIORITISED, 1 | 1 << 31, b"\2" + bytes(5) + POST[9:13] + bytes(2)),
        frame(CONTINUATION, END_HEADERS, 1, POST[13:]),
        frame(DATA, PADDED, 1, b"\1one \0"),
        headers(3, fields("/b?c")),
        frame(PING, 0, 0, b"12345678"),
        frame(DATA, 0, 1, b"two"),
        headers(1, [("checksum", "3")]),
    ]
)


@pytest.mark.parametrize("step", [1, 2, 7, 33, len(CONVERSATION)])
def test_how_the_bytes_are_split_changes_nothing(step):
    connection = Connection()
    for at in range(0, len(CONVERSATION), step):
        connection.receive(CONVERSATION[at : at + step], 0)
    seen = [(each.head.line, each.inbox, each.receiving) for each in connection.streams.open.values()]
    assert seen == [(b"POST / HTTP/2", b"one two", False), (b"GET /b?c HTTP/2", b"", False)]
    assert said(connection)[2:] == [(SETTINGS, h2.ACK, 0, b""), (PING, h2.ACK, 0, b"12345678")]


def test_the_stream_past_the_limit_is_refused_and_its_fields_still_count():
    connection, encoder = connected(), Encoder()
    connection.receive(b"".join(headers(n) for n in range(1, 256, 2)), 0)
    asked = fields("/", "GET", ("remembered", "yes"))
    news = connection.receive(
        block_frames(257, encoder.encode(asked)) + reset(1) + block_frames(259, encoder.encode(asked)), 0
    )
    assert resets(connection) == [(257, h2.REFUSED_STREAM)]
    assert news[259].head.get(b"remembered") == b"yes"


def test_the_heads_of_all_open_streams_have_one_bound():
    connection, large = connected(), fields("/", "GET", ("a", "x" * 60000))
    connection.receive(
        b"".join(headers(n, large) for n in range(1, 73, 2)) + reset(1) + headers(73, large), 0
    )
    assert (resets(connection), len(connection.streams.open)) == ([(71, h2.REFUSED_STREAM)], 35)


FLOODS = {
    "resets": lambda n: headers(n) + reset(n),
    "provoked resets": lambda n: headers(n) + window_update(n, 0),
    "pings": lambda n: frame(PING, payload=bytes(8)),
    "settings": lambda n: frame(SETTINGS),
    "priorities": lambda n: frame(PRIORITY, 0, n, bytes(5)),
    "window updates": lambda n: window_update(0, 1),
    "empty data": lambda n: frame(DATA, 0, 1),
    "padding": lambda n: frame(DATA, PADDED, 1, b"\0"),
    "unknown frames": lambda n: frame(0x55),
}


@pytest.mark.parametrize("flood", FLOODS.values(), ids=FLOODS)
def test_a_burst_of_1000_is_allowed_and_then_100_a_second(flood):
    connection, numbers = connected(), iter(range(3, 10**6, 2))
    connection.receive(POST, 0)
    connection.receive(b"".join(flood(next(numbers)) for _ in range(1000)), 100)
    for second in range(101, 104):
        connection.receive(b"".join(flood(next(numbers)) for _ in range(100)), second)
    with pytest.raises(ConnectionFault, match="Too many") as caught:
        connection.receive(flood(next(numbers)), 103)
    assert caught.value.code == h2.ENHANCE_YOUR_CALM


def test_a_connection_that_does_real_work_may_reset_and_chatter_in_proportion():
    connection = connected()
    for n in range(1, 6000, 4):
        news = connection.receive(headers(n) + headers(n + 2) + reset(n + 2) + window_update(0, 1) * 2, 0)
        connection.streams.send_head(news[n], b"\x88", last=True)
    assert not connection.streams.open


def test_a_client_may_acknowledge_each_frame_long_after_it_was_sent():
    connection = connected()
    stream = connection.receive(headers(1), 0)[1]
    for _ in range(5000):
        connection.streams.send_data(stream, b"event", last=False)
    connection.receive((window_update(1, 5) + window_update(0, 5)) * 5000, 0)
    assert stream.window == connection.streams.window == 65535


def test_the_windows_of_uploads_grow_within_a_bound_for_the_connection():
    connection = connected()
    for n in range(1, 40, 2):
        stream = connection.receive(headers(n, end=False), 0)[n]
        for _ in range(8):
            connection.receive(frame(DATA, 0, n, bytes(16384)) * (stream.room // 16384), 0)
            stream.take_body()
            connection.streams.invite(stream)
    rooms = [each.room for each in connection.streams.open.values()]
    assert (rooms[0], rooms[-1], sum(rooms)) == (1 << 20, 65535, 20 * 65535 + (4 << 20))


@given(st.binary(max_size=12) | st.integers(0, len(BLOCK)).map(lambda size: BLOCK[:size]))
def test_any_block_is_decoded_as_the_reference_does_or_refused(block):
    try:
        expected = [tuple(each) for each in Decoder().decode(block, raw=True)]
    except HPACKError:
        expected = None
    try:
        assert [*zip(*FieldDecoder().decode(block), strict=True)] == expected
    except ConnectionFault:
        assert not expected


@given(
    st.integers(200, 599),
    st.lists(
        st.tuples(st.sampled_from(["ETag", "set-cookie", "X-" + "n" * 200, "Via"]), st.integers(0, 20000))
    ),
)
def test_an_answer_decodes_to_what_was_meant(status, sizes):
    meant = [(name, "v" * size) for name, size in sizes]
    answer = Answer(status, [("Date", " now "), ("Keep-Alive", "1"), ("Upgrade", "h2"), *meant])
    assert Decoder(1 << 30).decode(encode_answer(answer, 5)) == [
        (":status", str(status)),
        ("date", "now"),
        *((name.lower(), value) for name, value in meant),
        ("content-length", "5"),
    ]
