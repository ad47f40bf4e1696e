"""WebSocket as bytes in and bytes out (RFC 6455 and 7692).

The `websockets` library owns the protocol: the handshake, fragments, compression, control frames and every error.
It is handed one whole frame at a time, so that no more is inflated than the app has room for. A frame that is a
whole uncompressed message has nothing to judge but its text, and takes a short cut past the library's parser.
"""

import codecs
from collections.abc import Callable, Iterable
from struct import Struct
from typing import Any

from websockets.datastructures import Headers
from websockets.exceptions import InvalidHandshake
from websockets.extensions.permessage_deflate import enable_server_permessage_deflate
from websockets.frames import CloseCode, Frame, Opcode, apply_mask  # type: ignore[attr-defined]
from websockets.headers import parse_subprotocol
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from prefork.http.errors import BadMessage
from prefork.http.head import Head
from prefork.http.response import preamble_for

_TEXT, _BINARY, _CLOSE = 0x81, 0x82, 0x88  # first bytes: final, and not compressed
_MASKED = 0x80
_SHORT, _MEDIUM, _LONG = Struct("!BB"), Struct("!BBH"), Struct("!BBQ")
_MAX_REASON = 123
_DEFLATE = enable_server_permessage_deflate(None)
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Wire:
    """Raises BadMessage unless `head` is a valid handshake. Pongs and close frames go to `send_control`."""

    def __init__(
        self, head: Head, max_size: int, compression: bool, send_control: Callable[[bytes], None]
    ) -> None:
        if head.method != "GET":
            raise BadMessage(400, "A WebSocket handshake must be a GET.")
        self._protocol = ServerProtocol(
            extensions=_DEFLATE if compression else None, state=State.OPEN, max_size=max_size or None
        )
        try:
            headers = Headers(
                (name.decode(), value.decode("latin-1"))
                for name, value in head.fields.headers
                if name.startswith((b"sec-websocket-", b"connection", b"upgrade"))
            )
            self._key, self._extensions, _ = self._protocol.process_request(Request("/", headers))
        except InvalidHandshake as error:
            raise BadMessage(400, f"The WebSocket handshake is not valid: {error}.") from None
        offers = headers.get_all("Sec-WebSocket-Protocol")
        self.subprotocols = [name for offer in offers for name in parse_subprotocol(offer)]
        self.finished = False  # the client has closed or broken a rule, and nothing more will be read
        self._max_size = max_size or 1 << 63
        self._send_control = send_control
        self._data: bytes | bytearray = b""
        self._at = 0
        self._fragments: bytearray | None = None
        self._validator: codecs.IncrementalDecoder | None = None  # while the fragments are text

    def acceptance(self, subprotocol: str | None, headers: Iterable[Any]) -> bytes:
        """The 101 response."""
        ours = {"upgrade": "websocket", "sec-websocket-accept": self._key}
        chosen = {"sec-websocket-extensions": self._extensions, "sec-websocket-protocol": subprotocol}
        given = [*ours.items(), *((name, value) for name, value in chosen.items() if value), *headers]
        lines = preamble_for(204, given).lines.partition(b"\r\n")[2]  # 204 has no body either
        return b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\n%b\r\n" % lines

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
            if _TEXT <= kind <= _BINARY and self._fragments is None:
                payload = data[start:end] if size < 1024 else memoryview(data)[start:end]
                plain: bytes = apply_mask(payload, data[start - 4 : start])
                try:
                    return plain if kind == _BINARY else plain.decode()
                except UnicodeDecodeError:
                    self._refuse_text()
            elif (message := self._parse(data[at:end])) is not None:
                return message
        return None

    def _parse(self, frame: bytes | bytearray) -> str | bytes | None:
        if frame[0] == _CLOSE:
            self._protocol.current_size = None  # Closing in the middle of a message breaks no rule.
        self._protocol.receive_data(frame)
        self._flush()
        for event in self._protocol.events_received():
            if isinstance(event, Frame) and event.opcode <= Opcode.BINARY:
                try:
                    return self._assemble(event)
                except UnicodeDecodeError:
                    self._refuse_text()
        return None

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

    @property
    def verdict(self) -> tuple[int, str]:
        """The code and reason with which the connection was closed."""
        close = self._protocol.close_rcvd or self._protocol.close_sent
        return (int(close.code), close.reason) if close else (int(CloseCode.ABNORMAL_CLOSURE), "")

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
            if data:
                self._send_control(data)
            else:
                self.finished, self._data = True, b""
