"""JSON messages, with descriptors attached, between two processes. Each is an object with an "op".

A frame is a length, a count of descriptors, an addressee, and the JSON. One with an addressee is a *letter*: the
user's own message, which arrives unparsed so that the master can pass it on unread. Nothing here blocks except the
`wait_` methods, which the master never calls.
"""

import errno
import json
import os
import select
import socket
import struct
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from time import sleep
from typing import Any

from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process import descriptors
from prefork.process.poller import READ, WRITE
from prefork.process.reactor import Reactor

Message = dict[str, Any]

# Raise it when a master could no longer drive a template of this version, or the other way round.
PROTOCOL = 2
MAX_MESSAGE = 64 << 20
MAX_UNREAD = 128 << 20  # of letters that the master keeps for one worker
# Addressees, beside workers' ids
MASTER = -1
EVERYONE = -2
_READ_SIZE = 120 << 10  # from 128K on, malloc would map and unmap the buffer for each read
_SEND_BUFFER = 2 << 20  # so that one side can write the next large message while the other reads the last
# A send that fails so will work later, though no event will say when. macOS has EMSGSIZE for descriptors that do
# not fit in the buffer just now.
_SHORTAGES = descriptors.TRY_LATER - {errno.EAGAIN} | {errno.EMSGSIZE}
_RETRY = 0.02
_HEADER = struct.Struct("=IHq")
_HEADER_SIZE = _HEADER.size
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def frame(body: bytes, to: int = 0, fd_count: int = 0) -> bytes:
    if len(body) > MAX_MESSAGE:
        raise PreforkError(f"The message takes {len(body)} bytes as JSON; the limit is {MAX_MESSAGE >> 20}M.")
    return _HEADER.pack(len(body), fd_count, to) + body


def too_much_unread(worker_id: int) -> PreforkError:
    return PreforkError(
        f"The message was not sent: worker {worker_id} has yet to read earlier ones, and the limit on those is "
        f"{MAX_UNREAD >> 20}M. It is busy, or has no 'message' listener."
    )


class Codec:
    """`letters.encode` and `letters.decode`, imported when one is first used."""

    @cached_property
    def encode(self) -> Callable[[Any], bytes]:
        from prefork.process.letters import encode

        return encode

    @cached_property
    def decode(self) -> Callable[[bytes], Any]:
        from prefork.process.letters import decode

        return decode


codec = Codec()


class Channel:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        with suppress(OSError):  # Linux lowers it to its maximum, and the BSDs refuse.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        self.sock = sock
        self.ended = False  # the other side has gone, or has stopped making sense
        self.unsent = 0  # bytes
        self.stalled = False  # by a shortage, so that `flush` must be called on a timer
        self._outgoing: deque[tuple[memoryview, Sequence[int]]] = deque()
        self._pieces: list[bytes] = []  # of a frame that has yet to arrive whole
        self._missing = 0  # bytes, before they are worth another look
        self._fds: list[int] = []

    def fileno(self) -> int:
        return self.sock.fileno()

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        """Queue a message and send what the socket will take. Closes `fds` once they have gone."""
        self.send_frames(frame(_encode(message).encode(), fd_count=len(fds)), fds)

    def send_frames(self, data: bytes, fds: Sequence[int] = ()) -> None:
        sent = 0
        if not (self.unsent or fds):
            try:
                if (sent := self.sock.send(data)) == len(data):
                    return
            except OSError:
                pass  # `flush` knows what each error means.
        self._outgoing.append((memoryview(data)[sent:], fds))
        self.unsent += len(data) - sent
        self.flush()

    def flush(self) -> None:
        while self._outgoing:
            data, fds = self._outgoing[0]
            try:
                sent = self.sock.sendmsg([data], descriptors.pack(fds))
            except OSError as error:
                if error.errno == errno.ETOOMANYREFS and not self.stalled:
                    logger.warning(
                        "This user's processes have more descriptors in flight between them than ulimit -n allows. "
                        "No worker can start until some are received."
                    )
                self.stalled = error.errno in _SHORTAGES
                if self.stalled or error.errno == errno.EAGAIN:
                    return
                sent = len(data)  # The other side has gone; `receive` will say so.
            self.stalled = False
            descriptors.close_all(fds)
            self.unsent -= sent
            if sent < len(data):
                self._outgoing[0] = (data[sent:], ())
                return
            self._outgoing.popleft()

    def receive(self) -> list[Message]:
        """The messages that one read completes. Descriptors arrive in a message's "fds"."""
        if self.ended:
            return []
        try:
            data, ancillary, _, _ = self.sock.recvmsg(
                _READ_SIZE, descriptors.ROOM_FOR_MANY, descriptors.RECEIVE_FLAGS
            )
        except BlockingIOError:
            return []
        except OSError:
            data, ancillary = b"", []
        if not data:
            self.ended = True
        if ancillary:
            self._fds += descriptors.unpack(ancillary)
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return []
            data, self._pieces = b"".join(self._pieces), []
        return self._parse(data)

    def _parse(self, data: bytes) -> list[Message]:
        messages: list[Message] = []
        start, have = 0, len(data)
        try:
            while start < have:
                end = body = start + _HEADER_SIZE
                if body <= have:
                    size, fd_count, to = _HEADER.unpack_from(data, start)
                    if size > MAX_MESSAGE:
                        raise ValueError("frame too large")
                    end += size
                if end > have:
                    self._pieces, self._missing = [data[start:]], end - have
                    break
                if to:
                    messages.append({"op": "letter", "to": to, "body": data[body:end]})
                else:
                    messages.append(self._decode(data[body:end], fd_count))
                start = end
        except (ValueError, RecursionError):
            self.ended = True
        return messages

    def _decode(self, body: bytes, fd_count: int) -> Message:
        message = json.loads(body)
        if not (isinstance(message, dict) and isinstance(message.get("op"), str)):
            raise ValueError("not a message")
        if message["op"] == "letter" or "fds" in message:
            raise ValueError("only the frame can say that")
        if fd_count:
            message["fds"], self._fds = self._fds[:fd_count], self._fds[fd_count:]
        return message

    def wait_sent(self) -> None:
        while self.unsent:
            if self.stalled:
                sleep(_RETRY)
            self._wait(select.POLLOUT, None)
            self.flush()

    def wait_messages(self, timeout: float | None = None) -> list[Message]:
        """Like `receive`, but first wait for bytes to arrive."""
        self._wait(select.POLLIN, timeout)
        return self.receive()

    def _wait(self, event: int, timeout: float | None) -> None:
        poll = select.poll()
        poll.register(self.sock, event)
        poll.poll(None if timeout is None else timeout * 1000)

    def close(self) -> None:
        self.ended = True
        for fd in (*self._fds, *(fd for _, fds in self._outgoing for fd in fds)):
            os.close(fd)
        self._fds.clear()
        self._outgoing.clear()
        self.unsent = 0
        self.sock.close()


class Link:
    """A channel driven by a reactor: messages arrive as calls, and sending never waits."""

    def __init__(
        self,
        reactor: Reactor,
        sock: socket.socket,
        on_message: Callable[[Message], object],
        on_end: Callable[[], object],
    ) -> None:
        self.channel = Channel(sock)
        self.closed = False
        self._reactor = reactor
        self._on_message = on_message
        self._on_end = on_end
        self._mask = 0
        self._retrying = False
        self.on_letter = on_message  # replace it to give letters a shorter way

    def start(self) -> None:
        """Begin to read. Until then, what the other side sends waits in the socket."""
        self._mask = READ
        self._reactor.watch(self.channel.fileno(), READ, self._on_event)
        self._update_watch()

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        if self.closed:
            descriptors.close_all(fds)
        else:
            self.channel.send(message, fds)
            self._update_watch()

    def send_frames(self, data: bytes) -> None:
        if not self.closed:
            self.channel.send_frames(data)
            if self.channel.unsent:
                self._update_watch()

    def finish(self) -> None:
        """Deliver what a peer that is known to be dead had sent, then end."""
        while not self.closed and not self.channel.ended and descriptors.unread_bytes(self.channel.fileno()):
            self._deliver()
        if not self.closed:
            self.close()
            self._on_end()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._reactor.unwatch(self.channel.fileno())
            self.channel.close()
            self.on_letter = self._on_message  # Its replacement may hold this link's owner in a cycle.

    def _on_event(self, events: int) -> None:
        if events & WRITE:
            self.channel.flush()
            self._update_watch()
        self._deliver()
        if self.channel.ended:
            self.finish()

    def _deliver(self) -> None:
        for message in self.channel.receive():
            if message["op"] == "letter":
                self.on_letter(message)
            else:
                self._on_message(message)

    def _retry(self) -> None:
        self._retrying = False
        if not self.closed:
            self.channel.flush()
            self._update_watch()

    def _update_watch(self) -> None:
        if self.channel.stalled and not self._retrying:
            self._retrying = True
            self._reactor.call_later(_RETRY, self._retry)
        mask = READ | WRITE if self.channel.unsent and not self.channel.stalled else READ
        if self._mask and mask != self._mask and not self.closed:
            self._mask = mask
            self._reactor.watch(self.channel.fileno(), mask, self._on_event)
