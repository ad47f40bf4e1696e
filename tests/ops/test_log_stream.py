"""The log as a stream that processes share: a reader that stalls, a crash, and one clock."""

import os
import pty
import re
import signal
import socket
import subprocess
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psutil
import pytest

from prefork.log.stream import BACKLOG_LIMIT
from tests.ops.support import ADMIN, run
from tests.support import APPS, GUARD, PREFORK, Client, is_gone, until

APP = """
    import logging, os

    def app(request):
        for _ in range(int(request.query.get("lines", 0))):
            logging.getLogger("shop").warning("x" * int(request.query["size"]))
        if "crash" in request.query:
            os.kill(os.getpid(), 9)
        return "ok"
"""
STREAMS = {
    "pipe": os.pipe,
    "socket": lambda: [each.detach() for each in socket.socketpair()],
    "terminal": pty.openpty,
}


class Stalled:
    """A server whose log is read only when the test says so."""

    def __init__(self, directory, reader, writer):
        command = [*PREFORK, "serve", "app:app", "-w", "1", "-b", "0", "--access-log", *ADMIN]
        environ = os.environ | {"PYTHONPATH": str(APPS.parent.parent), "NO_COLOR": "1"}
        self.process = subprocess.Popen(command, cwd=directory, env=environ, stderr=writer)
        os.close(writer)
        self.log = open(reader)  # noqa: SIM115
        self.admin = int(self.read_until(r"admin address is \S+:(\d+)")[0][1])
        self.port = int(self.read_until(r"Listening on \S+:(\d+)")[0][1])

    def read_until(self, pattern):
        """The match, and the lines before it."""
        before = []
        while not (match := re.search(pattern, line := self.log.readline())):
            assert line, before
            before.append(line)
        return match, before

    def ask(self, path, port=None):
        with Client(socket.create_connection(("127.0.0.1", port or self.port), GUARD)) as client:
            return client.ask(path).status


@pytest.fixture(params=STREAMS)
def stalled(request, tmp_path, write):
    write("app.py", APP)
    server = Stalled(tmp_path, *STREAMS[request.param]())
    yield server
    server.process.kill()
    server.process.wait()
    server.log.close()


def test_serving_probes_commands_and_signals_go_on_while_nobody_reads(stalled, tmp_path):
    assert stalled.ask("/?lines=300&size=2000") == stalled.ask("/?lines=2&size=100000") == 200
    assert run(tmp_path, "reload").returncode == 0
    assert stalled.ask("/?lines=1&size=1") == stalled.ask("/healthz", stalled.admin) == 200
    stalled.process.send_signal(signal.SIGTERM)
    assert stalled.process.wait(GUARD) == 0


def test_every_line_is_either_written_whole_or_counted_as_dropped(stalled):
    size, lines = 3000, 2 * BACKLOG_LIMIT // 3000
    assert stalled.ask(f"/?lines={lines}&size={size}") == 200
    dropped, before = stalled.read_until(r"WARNING \[worker 1\] Dropped (\d+) log lines")
    written = [line for line in before if "GET" not in line]
    assert all(re.fullmatch(rf"\S+ \S+ WARNING \[worker 1\] x{{{size}}}\n", line) for line in written)
    assert len(written) + int(dropped[1]) == lines and len(written) < 0.7 * lines


def test_the_lines_that_a_leaving_worker_could_not_write_are_counted(stalled):
    below = psutil.Process(stalled.process.pid).children(recursive=True)
    [worker] = [each for each in below if "worker 1" in " ".join(each.cmdline())]
    assert stalled.ask("/?lines=500&size=3000") == 200
    worker.terminate()
    until(lambda: is_gone(worker.pid))
    dropped, before = stalled.read_until(r"\[master\] Dropped (\d+) log lines of worker 1")
    written = sum(line.endswith("x" * 3000 + "\n") for line in before)
    assert written + int(dropped[1]) == 500 + 1  # and the access log's


def test_the_line_before_a_crash_is_not_lost(serve, write):
    write("app.py", APP)
    server = serve("app:app")
    with pytest.raises(ConnectionError):
        server.ask("/?lines=1&size=7&crash=1")
    server.wait_log(r"\[worker 1\] x{7}\n")


@pytest.mark.parametrize(
    "zone, offset",
    [
        ("America/St_Johns", datetime.now(ZoneInfo("America/St_Johns")).utcoffset()),
        ("JST-9", timedelta(hours=9)),
    ],
)
def test_all_lines_tell_the_masters_time_whatever_zone_the_app_chooses(serve, write, zone, offset):
    source = "import os, time; os.environ['TZ'] = 'Pacific/Auckland'; time.tzset(); from sample import wsgi"
    write("app.py", source)
    server = serve("app:wsgi", "--access-log", env={"TZ": zone})
    server.ask()
    for role in ("master", "worker 1"):
        stamp = datetime.fromisoformat(server.wait_log(rf"(?m)^(\S+ \S+) INFO +\[{role}\]")[1] + "Z")
        assert abs(stamp - offset - datetime.now(UTC)) < timedelta(minutes=5)
