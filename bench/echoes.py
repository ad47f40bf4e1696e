"""A load of WebSocket messages, each sent when the last has come back.

The messages are framed before the clock starts, and an echo's bytes are only counted. So this costs less for
a message, in Python, than any server does.
"""

import itertools
import random
import select
import socket
import time
from contextlib import ExitStack

from websockets.frames import Frame, Opcode

from bench.lineup import Load
from bench.processes import LOAD_CPU, BenchError, running_on
from bench.servers import Server, request
from bench.visitors import SEED
from bench.wrk import Run

_OFFER = {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg=="}
_UPGRADE = request("/", {"Connection": "Upgrade", "Upgrade": "websocket", **_OFFER})
_CONNECTIONS, _MESSAGES = 16, 251


def _open(sock: socket.socket, sample: Frame) -> None:
    """Shake hands, and check one echo in full."""
    sock.sendall(_UPGRADE)
    with sock.makefile("rb") as stream:
        head = list(iter(lambda: stream.readline().strip(), b""))
        sock.sendall(sample.serialize(mask=True))
        if stream.read(len(echo := sample.serialize(mask=False))) != echo:
            raise BenchError(f"A message was not echoed, after this handshake: {head}")
    sock.settimeout(None)  # a time-out would add a poll to every call


def load(size: int, opcode: Opcode) -> Load:
    dice = random.Random(SEED)
    frames = [Frame(opcode, dice.randbytes(size // 2).hex().encode()) for _ in range(_MESSAGES)]
    messages = itertools.cycle([frame.serialize(mask=True) for frame in frames])
    echo_size = len(frames[0].serialize(mask=False))

    def run(server: Server, seconds: float) -> Run:
        with ExitStack() as stack, running_on(LOAD_CPU), select.epoll() as poller:
            socks = {}
            for _ in range(_CONNECTIONS):
                _open(sock := stack.enter_context(server.connect()), frames[0])
                poller.register(sock, select.EPOLLIN)
                socks[sock.fileno()] = sock
            owed, buffer, served = dict.fromkeys(socks, echo_size), bytearray(2**18), 0
            before, client_before, began = server.cpu(), time.thread_time(), time.perf_counter()
            for sock in socks.values():
                sock.sendall(next(messages))
            while (elapsed := time.perf_counter() - began) < seconds:
                for fd, _ in poller.poll(0.1):
                    if not 0 < (got := socks[fd].recv_into(buffer)) <= owed[fd]:
                        raise BenchError("The server closed a WebSocket, or sent more than the echo.")
                    owed[fd] -= got
                    if not owed[fd]:
                        served, owed[fd] = served + 1, echo_size
                        socks[fd].sendall(next(messages))
            client_cpu, used = time.thread_time() - client_before, server.cpu() - before
        server.settle()
        return Run(served, 0, elapsed, used, client_cpu)

    return run
