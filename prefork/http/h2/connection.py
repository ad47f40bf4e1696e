"""Reading a client's frames. The result never depends on how the bytes were split.

`receive` deals with all the frames that have come before anybody hears of one. So a body arrives with its head
where it can, small frames arrive as one piece, and a stream that is reset as soon as it opens reaches no app.

Every frame either moves a request along, or is paid for from one of two allowances: `resets` and `chatter`.
"""

from typing import NamedTuple

from prefork.http.errors import BadMessage
from prefork.http.h1.chunked import too_large
from prefork.http.h2 import frames
from prefork.http.h2.fields import Malformed, Texts, check_trailers, read_head
from prefork.http.h2.frames import (
    ACK,
    END_HEADERS,
    END_STREAM,
    FIRST_WINDOW,
    HEADER_SIZE,
    MAX_NUMBER,
    MAX_PAYLOAD,
    PADDED,
    PREFACE,
    PRIORITISED,
    Code,
    ConnectionFault,
    frame,
)
from prefork.http.h2.hpack import FieldDecoder
from prefork.http.h2.limits import FIELD_WEIGHT, MAX_BLOCK, MAX_HEAD, MAX_HEADS, MAX_STREAMS
from prefork.http.h2.streams import Stream, Streams

_WIDE_WINDOW = MAX_NUMBER  # the connection's
_WORTH_A_FRAME = 1024  # DATA of this size is no flood, even if nobody wants it any more
_LAST_CALL = b"lastcall"
_OUR_SETTINGS = {
    frames.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
    frames.INITIAL_WINDOW_SIZE: FIRST_WINDOW,  # It is the default, but clients built on jh2 assume 6M unless told.
    frames.MAX_HEADER_LIST_SIZE: MAX_HEAD,
    frames.ENABLE_CONNECT_PROTOCOL: 1,
}
_GREETING = frame(
    frames.SETTINGS, 0, 0, b"".join(frames.SETTING.pack(*each) for each in _OUR_SETTINGS.items())
)
_ALLOWED_VALUES = {
    frames.ENABLE_PUSH: range(2),
    frames.ENABLE_CONNECT_PROTOCOL: range(2),
    frames.MAX_FRAME_SIZE: range(MAX_PAYLOAD, 1 << 24),
}
_read_header = frames.HEADER.unpack_from


class _OpenBlock(NamedTuple):
    """A HEADERS frame that is waiting for its CONTINUATIONs."""

    stream: int
    flags: int
    payload: bytearray


def _require(condition: object, reason: str, code: Code = Code.PROTOCOL_ERROR) -> None:
    if not condition:
        raise ConnectionFault(code, reason)


def _require_size(correct: bool) -> None:
    _require(correct, "A frame has the wrong size for its type.", Code.FRAME_SIZE_ERROR)


class Connection:
    __slots__ = (
        "_block", "_buffer", "_decoder", "_first_window", "_greeted", "_max_body", "_news", "_now", "_used",
        "last_id", "last_taken", "streams",
    )  # fmt: skip

    def __init__(self, max_body: int = 0) -> None:
        self.streams = Streams()
        self.last_id = 0  # the newest stream that the client has opened
        self.last_taken: int | None = None  # the newest that will be served, once GOAWAY has said so
        self._max_body = max_body
        self._decoder = FieldDecoder()
        self._buffer = b""  # the start of a frame
        self._block: _OpenBlock | None = None
        self._greeted = False
        self._first_window = FIRST_WINDOW
        self._used = 0  # of the connection's window
        self._news: dict[int, Stream] = {}
        self._now = 0.0
        self.streams.output.append(_GREETING)
        self.streams.grant(0, _WIDE_WINDOW - FIRST_WINDOW)

    @property
    def in_head(self) -> bool:
        """Part of a request's head has come."""
        return self._block is not None or (len(self._buffer) > 3 and self._buffer[3] == frames.HEADERS)

    def receive(self, data: bytes, now: float) -> dict[int, Stream]:
        """The streams that have opened or changed. Raises ConnectionFault."""
        self._now = now
        if self._buffer:
            data = self._buffer + data
        at, size = 0, len(data)
        if not self._greeted and not (at := self._read_preface(data)):
            self._buffer = data
            return {}
        while size - at >= HEADER_SIZE:
            word, flags, number = _read_header(data, at)
            length, kind = word >> 8, word & 0xFF
            if length > MAX_PAYLOAD:
                raise ConnectionFault(Code.FRAME_SIZE_ERROR, "A frame is over the limit of 16K.")
            if self._block and kind != frames.CONTINUATION:
                raise ConnectionFault(Code.PROTOCOL_ERROR, "A header block was interrupted.")
            start = at + HEADER_SIZE
            if start + length > size:
                break
            at = start + length
            self._HANDLERS[kind](self, flags, number & MAX_NUMBER, data[start:at])
        self._buffer = data[at:]
        news, self._news = self._news, {}
        return news

    def _read_preface(self, data: bytes) -> int:
        """Its size, once it has come and the next frame is known to be SETTINGS; 0 until then."""
        _require(PREFACE.startswith(data[: len(PREFACE)]), "This is not the preface of HTTP/2.")
        if len(data) < len(PREFACE) + HEADER_SIZE:
            return 0
        word, flags, _ = _read_header(data, len(PREFACE))
        _require(word & 0xFF == frames.SETTINGS and not flags & ACK, "The first frame must be SETTINGS.")
        self._greeted = True
        return len(PREFACE)

    # Heads

    def _on_headers(self, flags: int, number: int, payload: bytes) -> None:
        if flags & PADDED:
            payload = frames.unpadded(payload)
        if flags & PRIORITISED:
            self._check_priority(number, payload[:5])
            payload = payload[5:]
        if flags & END_HEADERS:
            self._on_block(number, payload, bool(flags & END_STREAM))
        else:
            self._block = _OpenBlock(number, flags, bytearray(payload))

    def _on_continuation(self, flags: int, number: int, payload: bytes) -> None:
        block = self._block
        if block is None or block.stream != number:
            raise ConnectionFault(Code.PROTOCOL_ERROR, "CONTINUATION has no header block to continue.")
        if len(payload) < _WORTH_A_FRAME:
            self.streams.chatter.spend(self._now)
        block.payload.extend(payload)
        too_long = f"A header block is over the limit of {MAX_BLOCK >> 10}K."
        _require(len(block.payload) <= MAX_BLOCK, too_long, Code.ENHANCE_YOUR_CALM)
        if flags & END_HEADERS:
            self._block = None
            self._on_block(number, bytes(block.payload), bool(block.flags & END_STREAM))

    def _on_block(self, number: int, block: bytes, ended: bool) -> None:
        names, values = self._decoder.decode(block)
        streams = self.streams
        if number <= self.last_id or not number & 1:
            return self._on_trailers(number, names, values, ended)
        self.last_id = number
        if len(streams.open) >= MAX_STREAMS or streams.weight >= MAX_HEADS or self.last_taken is not None:
            streams.resets.spend(self._now)
            return streams.reset_closed(number, Code.REFUSED_STREAM)
        stream = streams.open[number] = self._news[number] = Stream(number, not ended, self._first_window)
        try:
            head = read_head(names, values, ended)
            if head.length and 0 < self._max_body < head.length:
                raise too_large(self._max_body)
            stream.head = head
            stream.is_tunnel = b"upgrade" in head.layout.places
            stream.weight = sum(map(len, names + values)) + FIELD_WEIGHT * len(head.values)
            streams.weight += stream.weight
        except BadMessage as error:
            streams.resets.spend(self._now)
            stream.fault = BadMessage(error.status, str(error))  # The original holds on to every field.
            streams.refuse(stream, error, asked_head=(b":method", b"HEAD") in zip(names, values, strict=True))

    def _on_trailers(self, number: int, names: Texts, values: Texts, ended: bool) -> None:
        if (stream := self.streams.open.get(number)) is None:
            _require(
                number in self.streams.abandoned, "A new stream needs an odd number above all before it."
            )
            return self.streams.chatter.spend(self._now)
        if not stream.receiving:
            return self._break(stream, Code.STREAM_CLOSED)
        try:
            check_trailers(names, values)
        except Malformed:
            return self._break(stream, Code.PROTOCOL_ERROR)
        if ended and not stream.is_tunnel:
            self._take(stream, b"", ended)
        else:
            self._break(stream, Code.PROTOCOL_ERROR)

    # Bodies

    def _on_data(self, flags: int, number: int, payload: bytes) -> None:
        streams, size, ended = self.streams, len(payload), bool(flags & END_STREAM)
        stream = self._find(number)
        if flags & PADDED:
            payload = frames.unpadded(payload)
        self._used += size
        if self._used >= _WIDE_WINDOW // 16:
            streams.grant(0, self._used)
            self._used = 0
        if stream is None:
            if number not in streams.abandoned:
                streams.resets.spend(self._now)
                streams.reset_closed(number, Code.STREAM_CLOSED)
            elif len(payload) < _WORTH_A_FRAME:
                streams.chatter.spend(self._now)
        elif not stream.receiving:
            self._break(stream, Code.STREAM_CLOSED)
        elif size > stream.room:
            self._break(stream, Code.FLOW_CONTROL_ERROR)
        else:
            if not (payload or ended):
                streams.chatter.spend(self._now)
            stream.room -= size
            self._take(stream, payload, ended)

    def _take(self, stream: Stream, piece: bytes, ended: bool) -> None:
        """No byte beyond a Content-Length ever gets into an inbox, and a body that falls short never ends."""
        stream.received += len(piece)
        declared = stream.head.length if stream.sending and not stream.is_tunnel else None
        if declared is not None and (stream.received != declared if ended else stream.received > declared):
            return self._break(stream, Code.PROTOCOL_ERROR)
        if 0 < self._max_body < stream.received and not stream.is_tunnel:
            stream.fault = too_large(self._max_body)
        elif stream.sending:
            stream.inbox += piece
        self._news[stream.id] = stream
        if ended:
            stream.receiving = False
        if stream.sending:
            pass
        elif ended:
            self.streams.close(stream)
        elif len(piece) >= _WORTH_A_FRAME and not stream.fault:
            stream.pause = 0.0

    def _on_window_update(self, _flags: int, number: int, payload: bytes) -> None:
        _require_size(len(payload) == 4)
        streams, growth = self.streams, frames.number(payload)
        streams.chatter.spend(self._now)
        if not number:
            streams.window += growth
            _require(growth, "A window cannot grow by nothing.")
            _require(streams.window <= MAX_NUMBER, "The window has grown too large.", Code.FLOW_CONTROL_ERROR)
        elif stream := self._find(number):
            stream.window += growth
            self._news[number] = stream
            if not growth or stream.window > MAX_NUMBER:
                self._break(stream, Code.FLOW_CONTROL_ERROR if growth else Code.PROTOCOL_ERROR)

    # The ends of streams

    def _find(self, number: int) -> Stream | None:
        """None if it has closed."""
        if not number & 1 or number > self.last_id:
            raise ConnectionFault(Code.PROTOCOL_ERROR, "A frame names a stream that was never opened.")
        return self.streams.open.get(number)

    def _break(self, stream: Stream, code: Code) -> None:
        """A reset that the client provokes frees a stream as well as one that it sends, so it costs the same."""
        self.streams.resets.spend(self._now)
        self.streams.reset(stream, code)
        stream.fault = Malformed(f"The stream ended with {code.name}.")
        self._news[stream.id] = stream

    def _on_reset(self, _flags: int, number: int, payload: bytes) -> None:
        _require_size(len(payload) == 4)
        if stream := self._find(number):
            self.streams.resets.spend(self._now)
            self.streams.close(stream)
            self._news[number] = stream
        else:
            self.streams.chatter.spend(self._now)

    # The connection itself

    def _on_settings(self, flags: int, number: int, payload: bytes) -> None:
        _require(not number, "SETTINGS belongs to no stream.")
        _require_size(not (payload if flags & ACK else len(payload) % frames.SETTING.size))
        self.streams.chatter.spend(self._now, 1 + len(payload) // frames.SETTING.size)
        for key, value in frames.SETTING.iter_unpack(payload):
            if key in _ALLOWED_VALUES:
                _require(value in _ALLOWED_VALUES[key], f"Setting {key} cannot be {value}.")
            elif key == frames.HEADER_TABLE_SIZE:
                self.streams.on_table_size()
            elif key == frames.INITIAL_WINDOW_SIZE:
                self._resize_windows(value)
        if not flags & ACK:
            self.streams.output.append(frame(frames.SETTINGS, ACK, 0))

    def _resize_windows(self, size: int) -> None:
        widest = size
        for stream in self.streams.open.values():
            stream.window += size - self._first_window
            widest = max(widest, stream.window)
        _require(widest <= MAX_NUMBER, "A window has grown too large.", Code.FLOW_CONTROL_ERROR)
        self._first_window = size
        self._news |= self.streams.open

    def _on_ping(self, flags: int, number: int, payload: bytes) -> None:
        _require(not number, "PING belongs to no stream.")
        _require_size(len(payload) == 8)
        self.streams.chatter.spend(self._now)
        if not flags & ACK:
            self.streams.output.append(frame(frames.PING, ACK, 0, payload))
        elif payload == _LAST_CALL:
            self.take_no_more()

    def _on_goaway(self, _flags: int, number: int, payload: bytes) -> None:
        _require(not number, "GOAWAY belongs to no stream.")
        _require_size(len(payload) >= 8)
        self.streams.chatter.spend(
            self._now
        )  # It concerns only pushes. The client will close when it is done.

    def _on_priority(self, _flags: int, number: int, payload: bytes) -> None:
        self._check_priority(number, payload)
        self.streams.chatter.spend(self._now)

    def _check_priority(self, number: int, payload: bytes) -> None:
        """RFC 9113 has given these up, so they are not obeyed."""
        _require_size(len(payload) == 5)
        _require(
            number and number != frames.number(payload), "A priority needs a stream, and not for its parent."
        )

    def _on_push_promise(self, _flags: int, _number: int, _payload: bytes) -> None:
        raise ConnectionFault(Code.PROTOCOL_ERROR, "A client cannot push.")

    def _on_unknown(self, _flags: int, _number: int, _payload: bytes) -> None:
        self.streams.chatter.spend(self._now)

    # Leaving, in the two steps of RFC 9113, 6.8

    def give_notice(self) -> None:
        """Ask for no more streams. Those on their way are still taken: they come before the answer to this PING."""
        if self.last_taken is None:
            self._send_goaway(MAX_NUMBER, Code.NO_ERROR, "")
            self.streams.output.append(frame(frames.PING, 0, 0, _LAST_CALL))

    def take_no_more(self, code: Code = Code.NO_ERROR, reason: str = "") -> None:
        if self.last_taken is None:
            self.last_taken = self.last_id
        elif code is Code.NO_ERROR:
            return
        self._send_goaway(self.last_taken, code, reason)

    def _send_goaway(self, last: int, code: Code, reason: str) -> None:
        self.streams.output.append(
            frame(frames.GOAWAY, 0, 0, last.to_bytes(4) + code.to_bytes(4) + reason.encode())
        )

    # By the type of a frame.
    _HANDLERS = (
        _on_data, _on_headers, _on_priority, _on_reset, _on_settings, _on_push_promise, _on_ping, _on_goaway,
        _on_window_update, _on_continuation, *[_on_unknown] * 246,
    )  # fmt: skip
