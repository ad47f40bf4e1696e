"""The streams of one connection: their states, their windows, and the frames that the server sends on them.

    open ──the client ends──▶ only `sending` ──the answer ends──▶ closed
      └───the answer ends──▶ only `receiving` ──the client ends, or pauses──▶ closed

What comes after the answer is dropped. RFC 9113 allows a reset at once, but curl then loses the answer.

Either side may reset a stream at any time. Only a stream's own window ever makes the client wait. That of the
connection is refilled as soon as it is used, so that a stalled stream stalls no other.
"""

from prefork.http.answer import notice
from prefork.http.errors import BadMessage
from prefork.http.h2 import frames, hpack
from prefork.http.h2.fields import Malformed
from prefork.http.h2.frames import DATA, END_STREAM, FIRST_WINDOW, HEADER, MAX_NUMBER, Code, frame
from prefork.http.h2.limits import LINGER, MAX_STREAMS, MAX_WINDOW, MOST_EARNED, SPARE_WINDOW, Allowance
from prefork.http.head import Head

# A client may answer each frame with a WINDOW_UPDATE for the stream, one for the connection, and a PING.
_EARNED_BY_A_FRAME = 3


class Stream:
    __slots__ = (
        "capacity", "fault", "head", "id", "inbox", "is_tunnel", "pause", "received", "receiving", "room", "sending",
        "weight", "window",
    )  # fmt: skip

    head: Head  # unless it was refused as it opened

    def __init__(self, number: int, receiving: bool, window: int) -> None:
        self.id = number
        self.receiving = receiving
        self.sending = True
        self.is_tunnel = False  # it asks for a WebSocket
        self.fault: BadMessage | None = None  # why the request cannot be read to its end
        self.window = window  # how much the server may send
        self.room = FIRST_WINDOW  # how much the client may
        self.capacity = FIRST_WINDOW  # what `room` is refilled to
        self.weight = 0  # of its head
        self.pause = 0.0  # since the answer ended, or the client last sent much
        self.received = 0  # of the body
        self.inbox = bytearray()  # of that, what nobody has taken yet

    def take_body(self) -> bytes:
        piece = bytes(self.inbox)
        self.inbox.clear()
        return piece


class Streams:
    """Whatever is to be sent gathers in `output`, in order."""

    __slots__ = (
        "_block_start",
        "_spare",
        "abandoned",
        "chatter",
        "open",
        "output",
        "resets",
        "weight",
        "window",
    )

    def __init__(self) -> None:
        self.open: dict[int, Stream] = {}
        self.output: list[bytes | memoryview] = []
        self.window = FIRST_WINDOW  # how much the server may send, on all streams together
        self.weight = 0  # of the heads of those that are open
        self.abandoned: dict[int, None] = {}  # lately reset, so frames may still be on their way
        self.resets = Allowance("streams were reset or refused")
        self.chatter = Allowance("frames were empty or only for control", MOST_EARNED)
        self._spare = SPARE_WINDOW
        self._block_start = b""

    def on_table_size(self) -> None:
        self._block_start = hpack.NO_TABLE

    def send_head(self, stream: Stream, block: bytes, last: bool) -> None:
        if self._block_start:
            block, self._block_start = self._block_start + block, b""
        if last and stream.receiving:
            self._open_wide(stream)
        self.output.append(frames.head_frames(stream.id, block, last))
        self.chatter.left += _EARNED_BY_A_FRAME
        if last:
            self._on_answered(stream)

    def send_data(self, stream: Stream, data: bytes | memoryview, last: bool) -> None:
        """One frame, for which both windows must have room."""
        if last and stream.receiving:
            self._open_wide(stream)
        size = len(data)
        stream.window -= size
        self.window -= size
        self.output += (HEADER.pack(size << 8 | DATA, END_STREAM if last else 0, stream.id), data)
        self.chatter.left += _EARNED_BY_A_FRAME
        if last:
            self._on_answered(stream)

    def _on_answered(self, stream: Stream) -> None:
        stream.sending = False
        if not stream.fault:  # A balancer's one connection carries the cancellations of many visitors.
            self.resets.left += 1
        if not stream.receiving:
            self.close(stream)

    def _open_wide(self, stream: Stream) -> None:
        """The rest of its body will be dropped. This goes before the answer's end, after which curl reads nothing."""
        stream.inbox.clear()
        if not stream.fault:
            self.grant(stream.id, MAX_NUMBER - stream.room)
            stream.room = MAX_NUMBER

    def sweep(self, elapsed: float) -> None:
        for stream in [each for each in self.open.values() if not each.sending]:
            stream.pause += elapsed
            if stream.pause >= LINGER:
                self.reset(stream, Code.NO_ERROR)

    def invite(self, stream: Stream) -> None:
        """The inbox has been emptied, and more is wanted."""
        if stream.receiving and stream.room <= stream.capacity // 2:
            growth = min(stream.capacity, MAX_WINDOW - stream.capacity, self._spare)
            self._spare -= growth
            stream.capacity += growth
            self.grant(stream.id, stream.capacity - stream.room)
            stream.room = stream.capacity

    def grant(self, number: int, size: int) -> None:
        self.output.append(frame(frames.WINDOW_UPDATE, 0, number, size.to_bytes(4)))

    def refuse(self, stream: Stream, error: BadMessage, asked_head: bool) -> None:
        """Answer at once a request that no app will hear of. The reason is left out if it would have to wait."""
        answer, body = notice(error.status, str(error), *error.headers)
        broken = isinstance(error, Malformed)
        if asked_head or len(body) > min(stream.window, self.window):
            body = b""
        self.send_head(stream, hpack.encode_answer(answer, len(body)), last=False)
        self.send_data(stream, body, last=not broken)
        if broken:
            self.reset(stream, Code.PROTOCOL_ERROR)

    def reset(self, stream: Stream, code: Code) -> None:
        if stream.id in self.open:
            self.reset_closed(stream.id, code)
            self.close(stream)

    def reset_closed(self, number: int, code: Code) -> None:
        self.output.append(frame(frames.RST_STREAM, 0, number, code.to_bytes(4)))
        self.abandoned[number] = None
        if len(self.abandoned) > 2 * MAX_STREAMS:
            del self.abandoned[next(iter(self.abandoned))]

    def close(self, stream: Stream) -> None:
        stream.sending = stream.receiving = False
        self._spare += stream.capacity - FIRST_WINDOW
        self.weight -= stream.weight
        del self.open[stream.id]
