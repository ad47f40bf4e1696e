"""Requests on the control socket, one to a line. The master's policy is never stepped, so nothing is started."""

import socket

from prefork.process.channel import Channel, frame
from prefork.supervisor.master import Master
from prefork.supervisor.reporting.control import Control

SEEDS = [
    b'{"op":"status"}\n{"op":"scale","size":3,"pool":"function"}',
    b'{"op":"reload"}\n{"op":"stop","now":true}',
]
WORDS = [
    *(b'"size":', b'"pool":', b'"auto"', b'"letter"', b'"fds":', b"null", b"true", b"[]", b"{}", b"-1", b"1.5"),
    *(b"NaN", b"Infinity", b"1e999", b"9" * 300, b"\\ud800", b"\\u00b2", b"[" * 300, b"]" * 300),
]  # fmt: skip


def check(data: bytes) -> None:
    master = Master("run", {"app": "never:started", "workers": 1})
    ours, theirs = socket.socketpair()
    caller = Channel(ours)
    try:
        Control(master.view, [])._on_caller(theirs)
        for line in data.split(b"\n")[:8]:
            caller.send_frames(frame(line))
            master.supervisor.reactor.turn(0)
            assert {each["op"] for each in caller.receive()} <= {"progress", "done", "failed"}
        assert master.supervisor.policy.size("function") >= 1
    finally:
        caller.close()
        master.supervisor.close()
