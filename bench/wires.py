"""One client connection, in HTTP/1.1 or HTTP/2. Either way, a request is given as the bytes of HTTP/1.1."""

import asyncio
from dataclasses import dataclass, field

import httptools
from jh2 import events
from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.exceptions import H2Error

Field = tuple[bytes, bytes]
CUT_SHORT = b"cut short: "
"""Goes before the reason for a failure, if the answer had begun."""


@dataclass(slots=True)
class Answer:
    status: int = 0
    """0 if no whole response came. The body then says why."""
    pieces: list[bytes] = field(default_factory=list)
    retry_after: bool = False


def as_fields(request: bytes) -> tuple[list[Field], bytes]:
    """A request's head as HTTP/2 has it, and its body."""
    head, _, body = request.partition(b"\r\n\r\n")
    first, *lines = head.split(b"\r\n")
    method, target, _ = first.split()
    headers = [(name.lower(), value) for name, _, value in (line.partition(b": ") for line in lines)]
    (_, host), *rest = headers
    return [
        (b":method", method),
        (b":scheme", b"https"),
        (b":authority", host),
        (b":path", target),
        *rest,
    ], body


class Wire(asyncio.Protocol):
    """When the connection ends, every request on it is answered with the reason."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.fault = ""
        self._waiting: dict[int, tuple[Answer, asyncio.Future[Answer]]] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]  # uvloop's does not inherit from asyncio's

    def ask(self, request: bytes) -> asyncio.Future[Answer]:
        raise NotImplementedError

    def connection_lost(self, error: Exception | None) -> None:
        self.fail(repr(error) if error else "closed")

    def fail(self, why: str) -> None:
        self.fault = self.fault or why
        self.transport.abort()
        for stream in list(self._waiting):
            self._finish(stream, self.fault)

    def _expect(self, stream: int) -> asyncio.Future[Answer]:
        arrival = asyncio.get_running_loop().create_future()
        self._waiting[stream] = Answer(), arrival
        return arrival

    def _finish(self, stream: int, fault: str = "") -> None:
        answer, arrival = self._waiting.pop(stream)
        if not arrival.done():
            reason = (CUT_SHORT if answer.status else b"") + fault.encode()
            arrival.set_result(Answer(0, [reason]) if fault else answer)


class Http1(Wire):
    """One request at a time, which is stream 0. The `on_` methods are the parser's."""

    def __init__(self) -> None:
        super().__init__()
        self._parser = httptools.HttpResponseParser(self)

    def ask(self, request: bytes) -> asyncio.Future[Answer]:
        self.transport.write(request)
        return self._expect(0)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            self.fail("garbled: a response that nothing asked for")
        except httptools.HttpParserError as error:
            self.fail(f"garbled: {error}")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._waiting[0][0].retry_after |= name.lower() == b"retry-after"

    def on_body(self, piece: bytes) -> None:
        self._waiting[0][0].pieces.append(piece)

    def on_headers_complete(self) -> None:
        self._waiting[0][0].status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        self._finish(0)
        if not self._parser.should_keep_alive():
            self.fault = "closed with notice"
            self.transport.close()


class Http2(Wire):
    """Any number of requests at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._h2 = H2Connection(H2Configuration(client_side=True))
        self._h2.initiate_connection()
        self._h2.remote_settings.initial_window_size = 65535  # RFC 9113's, where jh2 would assume 6M
        self._h2.remote_settings.acknowledge()
        self._unsent: dict[int, bytes] = {}

    def ask(self, request: bytes) -> asyncio.Future[Answer]:
        fields, body = as_fields(request)
        stream = self._h2.get_next_available_stream_id()
        self._h2.send_headers(stream, fields, end_stream=not body)
        if body:
            self._unsent[stream] = body
        self._flush()
        return self._expect(stream)

    def data_received(self, data: bytes) -> None:
        try:
            for event in self._h2.receive_data(data):
                self._follow(event)
        except H2Error as error:
            self.fail(f"garbled: {error!r}")
        if not self.fault:
            self._flush()

    def _follow(self, event: events.Event) -> None:
        if isinstance(event, events.ConnectionTerminated):
            return self.fail(f"GOAWAY {event.error_code!r}")
        if (stream := getattr(event, "stream_id", 0)) not in self._waiting:
            return
        answer, _ = self._waiting[stream]
        match event:
            case events.ResponseReceived():
                headers = dict(event.headers)
                answer.status, answer.retry_after = int(headers[b":status"]), b"retry-after" in headers
            case events.DataReceived():
                answer.pieces.append(event.data)
                self._h2.acknowledge_received_data(event.flow_controlled_length, stream)
            case events.StreamEnded():
                self._finish(stream)
            case events.StreamReset():
                self._finish(stream, f"RST_STREAM {event.error_code!r}")

    def _flush(self) -> None:
        """Send as much of each body as the server's windows allow."""
        for stream in list(self._unsent):
            body = self._unsent.pop(stream)
            if stream not in self._h2.streams or self._h2.streams[stream].closed:
                continue
            while body and (room := self._h2.local_flow_control_window(stream)) > 0:
                size = min(room, self._h2.max_outbound_frame_size)
                self._h2.send_data(stream, body[:size], end_stream=len(body) <= size)
                body = body[size:]
            if body:
                self._unsent[stream] = body
        if data := self._h2.data_to_send():
            self.transport.write(data)
