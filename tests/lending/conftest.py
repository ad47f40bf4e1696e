"""A gate is a named pipe on which a handler blocks until it is opened."""

import itertools
import os
from contextlib import ExitStack

import pytest

from tests.support import request_bytes


class Gate:
    def __init__(self, path):
        os.mkfifo(path)
        self.path = path
        self._fd = os.open(path, os.O_RDWR)
        self._entries = itertools.count()

    def enter(self, server, client):
        """Block whichever worker takes this client's next request, and return its pid."""
        name = f"gate{next(self._entries)}"
        client.send(request_bytes(f"/gate?fifo={self.path}&note={name}"))
        return int(server.wait_log(rf"NOTE {name} in (\d+)")[1])

    def open(self):
        os.write(self._fd, b".")


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    os.close(gate._fd)


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda server, count: [stack.enter_context(server.connect()) for _ in range(count)]
