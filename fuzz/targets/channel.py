"""Frames between the master and a worker. What is read must not depend on how the bytes were cut."""

import socket
from contextlib import suppress

from prefork.process import letters
from prefork.process.channel import MASTER, Channel, Message, frame

SEEDS = [
    b"\3" + frame(b'{"op":"ready"}') + frame(b'{"a":[1.5,null,"\\u00e9"]}', MASTER),
    b"\40" + frame(b'{"op":"fork","id":1}', fd_count=2) + frame(b"[[]]", 7),
]
WORDS = [frame(b""), b'"op":', b'"letter"', b'"fds":', b"NaN", b"1e999", b"\\ud800", b"[" * 300]


def _read(data: bytes, step: int) -> tuple[list[Message], bool]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel, messages = Channel(ours), []
        for start in range(0, len(data), step):
            theirs.sendall(data[start : start + step])
            messages += channel.receive()
            if channel.ended:
                break
        return messages, channel.ended


def check(data: bytes) -> None:
    """The first byte is the size of each piece."""
    if not data:
        return
    whole = _read(data[1:], len(data))
    assert repr(_read(data[1:], data[0] + 1)) == repr(whole)
    for message in whole[0]:
        assert isinstance(message["op"], str) and not message.get("fds")
        if message["op"] == "letter":
            with suppress(ValueError, RecursionError):  # what its callers expect
                letters.decode(message["body"])
