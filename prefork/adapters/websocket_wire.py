"""WebSocket as bytes in and bytes out (RFC 6455 and 7692).

The `websockets` library owns the protocol: the handshake, fragments, compression, control frames and every error.
It is handed one whole frame at a time, so that no more is inflated than the app has room for. A frame that is a
short, whole and uncompressed message has nothing to judge but its text, and takes a short cut past that parser.

The app's environment decides the library's version, so only its documented API is used.
"""

import codecs
from collections.abc import Callable, Iterable, Sequence
from struct import Struct
from typing import Any

from websockets.datastructures import Headers
from websockets.exceptions import NegotiationError
from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from prefork.http.answer import Answer
from prefork.http.errors import BadMessage
from prefork.http.head import Head

_TEXT, _BINARY, _CLOSE = 0x81, 0x82, 0x88  # first bytes: final, and not compressed
_MASKED = 0x80
_SHORT, _MEDIUM, _LONG = Struct("!BB"), Struct("!BBH"), Struct("!BBQ")
_MAX_REASON = 123
_SHORT_CUT = 1536  # From this size the library is quicker, since it unmasks in C.
_number = int.from_bytes
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class _Deflate(ServerPerMessageDeflateFactory):
    """zlib cannot compress with an 8-bit window, so such an offer is declined, as RFC 7692, 7.1.2.1 allows."""

    def process_request_params(self, params: Sequence[Any], accepted_extensions: Sequence[Any]) -> Any:
        if ("server_max_window_bits", "8") in params:
            raise NegotiationError("server_max_window_bits=8 is not supported")
        return super().process_request_params(params, accepted_extensions)


# A small window and memLevel, since each connection has a compressor of its own.
_DEFLATE = [_Deflate(server_max_window_bits=12, client_max_window_bits=12, compress_settings={"memLevel": 5})]


class Wire:
    """Raises BadMessage unless `head` is a valid handshake. Pongs and close frames go to `send_control`."""

    def __init__(
        self, head: Head, max_size: int, compression: bool, send_control: Callable[[bytes], None]
    ) -> None:
        if head.method != "GET":
            raise BadMessage(400, "A WebSocket handshake must be a GET.")
        self.subprotocols: list[str] = []  # those that the client offers
        offered = self.subprotocols
        self._protocol = ServerProtocol(
            extensions=_DEFLATE if compression else None,
            select_subprotocol=lambda _protocol, names: offered.extend(names),  # The app chooses, later.
            state=State.OPEN,
            max_size=max_size or None,
        )
        headers = Headers(
            (name.decode(), value.decode("latin-1"))
            for name, value in head.headers()
            if name.startswith((b"sec-websocket-", b"connection", b"upgrade"))
        )
        response = self._protocol.accept(Request("/", headers))
        if response.status_code != 101:
            raise BadMessage(400, f"The WebSocket handshake is not valid: {self._protocol.handshake_exc}.")
        self._key = response.headers["Sec-WebSocket-Accept"]
        self._extensions = response.headers.get("Sec-WebSocket-Extensions")
        self.verdict = (int(CloseCode.ABNORMAL_CLOSURE), "")  # the code and reason with which it was closed
        self._sent_close = False
        self.finished = False  # the client has closed or broken a rule, and nothing more will be read
        self._max_size = max_size or 1 << 63
        self._send_control = send_control
        self._data: bytes | bytearray = b""
        self._at = 0
        self._fragments: bytearray | None = None
        self._validator: codecs.IncrementalDecoder | None = None  # while the fragments are text

    def acceptance(self, subprotocol: str | None, headers: Iterable[Any]) -> Answer:
        """The headers of the 101 response."""
        ours = {"upgrade": "websocket", "sec-websocket-accept": self._key}
        chosen = {"sec-websocket-extensions": self._extensions, "sec-websocket-protocol": subprotocol}
        given = [*ours.items(), *((name, value) for name, value in chosen.items() if value), *headers]
        return Answer(204, given)  # which has no body either

    # Reading

    def feed(self, data: bytes) -> None:
        if not self._data:
            self._data = data
        elif isinstance(self._data, bytearray) and not self._at:
            self._data += data
        else:
            self._data, self._at = bytearray(self._data[self._at :]) + data, 0

    def next_message(self) -> str | bytes | None:
        """The next whole message in what was fed, having dealt with any control frames before it."""
        while (data := self._data) and not self.finished:
            at = self._at
            have = len(data) - at
            if have < 2:
                break
            kind, size, start = data[at], data[at + 1] ^ _MASKED, at + 6
            if size == 126 and have >= _MEDIUM.size:
                size, start = _MEDIUM.unpack_from(data, at)[2], at + 8
            elif size == 127 and have >= _LONG.size:
                size, start = _LONG.unpack_from(data, at)[2], at + 14
            elif size in (126, 127):
                break
            elif size > 127:  # It is not masked, which the library refuses on sight.
                return self._parse(data[at:])
            if size > self._max_size:  # Likewise.
                return self._parse(data[at:])
            end = start + size
            if end < len(data):
                self._at = end
            elif end == len(data):
                self._data, self._at = b"", 0
            else:
                break
            if _TEXT <= kind <= _BINARY and size < _SHORT_CUT and self._fragments is None:
                mask = (data[start - 4 : start] * (size // 4 + 1))[:size]
                plain = (_number(data[start:end]) ^ _number(mask)).to_bytes(size)
                try:
                    return plain if kind == _BINARY else plain.decode()
                except UnicodeDecodeError:
                    self._refuse_text()
            elif (message := self._parse(data[at:end])) is not None:
                return message
        return None

    def _parse(self, frame: bytes | bytearray) -> str | bytes | None:
        if frame[0] == _CLOSE and self._fragments is not None:
            self._forget_fragments()
        self._protocol.receive_data(frame)
        self._flush()
        for event in self._protocol.events_received():
            assert isinstance(event, Frame)
            if event.opcode is Opcode.CLOSE:
                self.verdict = _code_and_reason(bytes(event.data))
            elif event.opcode <= Opcode.BINARY:
                try:
                    return self._assemble(event)
                except UnicodeDecodeError:
                    self._refuse_text()
        return None

    def _forget_fragments(self) -> None:
        """Closing in the middle of a message breaks no rule, but the library says so. A fresh one does not know."""
        self._protocol = ServerProtocol(state=State.OPEN)
        if self._sent_close:
            self._protocol.send_close()
            self._protocol.data_to_send()

    def _assemble(self, frame: Frame) -> str | bytes | None:
        if self._fragments is None:
            if frame.fin:
                return str(frame.data, "utf-8") if frame.opcode is Opcode.TEXT else bytes(frame.data)
            self._fragments = bytearray()
            self._validator = _Utf8Decoder() if frame.opcode is Opcode.TEXT else None
        self._fragments += frame.data
        if not frame.fin:
            if self._validator:
                self._validator.decode(frame.data)
            return None
        whole, self._fragments = self._fragments, None
        return whole.decode() if self._validator else bytes(whole)

    def _refuse_text(self) -> None:
        self._protocol.fail(CloseCode.INVALID_DATA, "The text is not UTF-8.")
        self._flush()

    # Writing

    def frame(self, message: str | bytes) -> bytes:
        kind, payload = (_TEXT, message.encode()) if isinstance(message, str) else (_BINARY, message)
        if self._extensions:
            (self._protocol.send_text if kind == _TEXT else self._protocol.send_binary)(payload)
            return b"".join(self._protocol.data_to_send())
        size = len(payload)
        if size < 126:
            return _SHORT.pack(kind, size) + payload
        return (_MEDIUM.pack(kind, 126, size) if size < 1 << 16 else _LONG.pack(kind, 127, size)) + payload

    def ping(self) -> None:
        self._protocol.send_ping(b"")
        self._flush()

    def close(self, code: int, reason: str) -> None:
        self._protocol.send_close(code, reason.encode()[:_MAX_REASON].decode(errors="ignore"))
        self._flush()

    def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            if not data:
                self.finished, self._data = True, b""
                continue
            if data[0] == _CLOSE:
                self._sent_close, self.verdict = True, _code_and_reason(data[_SHORT.size :])
            self._send_control(data)


def _code_and_reason(payload: bytes) -> tuple[int, str]:
    code = _number(payload[:2]) if payload else int(CloseCode.NO_STATUS_RCVD)
    return code, payload[2:].decode(errors="replace")
