"""The vocabulary of RFC 9113: frames, flags, settings and error codes."""

from enum import IntEnum
from struct import Struct

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

HEADER = Struct(">IBI")  # the length and type as one number, the flags, and the stream
HEADER_SIZE = HEADER.size
MAX_PAYLOAD = 16384  # every peer must take this much, and nothing is gained by more
MAX_NUMBER = 2**31 - 1  # of a stream, or a window
FIRST_WINDOW = 65535

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = (
    range(10)
)

END_STREAM = ACK = 0x01
END_HEADERS = 0x04
PADDED = 0x08
PRIORITISED = 0x20

SETTING = Struct(">HI")
HEADER_TABLE_SIZE, ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = 1, 2, 3, 4
MAX_FRAME_SIZE, MAX_HEADER_LIST_SIZE, ENABLE_CONNECT_PROTOCOL = 5, 6, 8


class Code(IntEnum):
    NO_ERROR = 0
    PROTOCOL_ERROR = 1
    INTERNAL_ERROR = 2
    FLOW_CONTROL_ERROR = 3
    STREAM_CLOSED = 5
    FRAME_SIZE_ERROR = 6
    REFUSED_STREAM = 7
    CANCEL = 8
    COMPRESSION_ERROR = 9
    ENHANCE_YOUR_CALM = 11


class ConnectionFault(Exception):
    """The client broke a rule or passed a limit, so that the connection cannot go on. The reason goes in GOAWAY."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(payload) << 8 | kind, flags, stream) + payload


def head_frames(stream: int, block: bytes, last: bool) -> bytes:
    """HEADERS, and as many CONTINUATIONs as `block` needs."""
    kind, flags, frames = HEADERS, END_STREAM if last else 0, b""
    while len(block) > MAX_PAYLOAD:
        frames += frame(kind, flags, stream, block[:MAX_PAYLOAD])
        kind, flags, block = CONTINUATION, 0, block[MAX_PAYLOAD:]
    return frames + HEADER.pack(len(block) << 8 | kind, flags | END_HEADERS, stream) + block


def unpadded(payload: bytes) -> bytes:
    """What a PADDED frame carries."""
    if not payload or payload[0] >= len(payload):
        raise ConnectionFault(Code.PROTOCOL_ERROR, "A frame has more padding than room for it.")
    return payload[1 : len(payload) - payload[0]]


def number(payload: bytes) -> int:
    """The 31 bits that a frame begins with."""
    return int.from_bytes(payload[:4]) & MAX_NUMBER
