"""What a reload or a stop waits for, what it says meanwhile, and what it never waits for."""

import os
import pty
import re
import signal
import socket
import subprocess
import termios
from pathlib import Path

import pytest

from prefork.config import Settings
from prefork.supervisor.integrations.autoreload import Watched
from tests.ops.support import ADMIN, Traffic, ask_admin, in_namespaces, release, run, version
from tests.support import APPS, GUARD, PREFORK, need, request_bytes, until


def hold(server, gate):
    client = server.connect().send(request_bytes(gate.path))
    server.wait_log("NOTE gated")
    return client


@pytest.fixture
def short_of_memory(write):
    """The `prefork` command, on a host that seems to have a megabyte free."""
    write("meminfo", "MemAvailable: 1024 kB\n")
    script = 'mount --bind meminfo /proc/meminfo && exec "$@"'
    return [*in_namespaces("--mount"), "sh", "-c", script, "sh", *PREFORK]


def test_a_stop_names_the_request_that_it_waits_for(serve, gate):
    server = serve("sample:wsgi")
    with (
        hold(server, gate) as client,
        subprocess.Popen(
            [*PREFORK, "stop", "--master", str(server.pid)], stdout=subprocess.PIPE, text=True
        ) as command,
    ):
        news = server.wait_log(r"Waiting for worker 1 \(pid \d+\) to finish GET /gate.*s more\)\.")[0]
        gate.open()
        assert client.read().status == 200
        assert news in command.communicate(timeout=GUARD)[0]


def test_at_max_surge_a_reload_waits_for_a_draining_worker_and_says_so(serve, gate):
    server = serve("sample:wsgi", "--max-surge", 1)
    with hold(server, gate) as client:
        assert server.reload()
        server.signal(signal.SIGHUP)
        server.wait_log(r"Waiting for worker 1 .* to finish GET /gate.*--max-surge")
        assert len(server.workers()) == 2 and server.ask().status == 200
        gate.open()
        assert client.read().status == 200
    server.wait_log(r"Reloaded\.", 2)


def test_short_of_memory_the_old_worker_goes_first_and_no_request_fails(serve, short_of_memory):
    server = serve("sample:wsgi", workers=2, command=short_of_memory)
    with Traffic(server):
        assert server.reload()
    assert server.log.count("Memory has no room for another worker") == 2


def test_short_of_memory_a_second_preloaded_copy_is_refused(serve, write, short_of_memory):
    server = serve("sample:wsgi", "--preload", command=short_of_memory)
    assert not server.reload()
    server.wait_log("A second copy of the app")
    write("prefork.toml", "max-surge = 1")
    assert server.reload()


def test_a_disk_that_hangs_holds_up_only_the_reload(serve, tmp_path):
    server = serve("sample:wsgi", *ADMIN)
    os.mkfifo(settings := tmp_path / "prefork.toml")
    server.signal(signal.SIGHUP)
    server.wait_log("Waiting for the settings to be read")
    assert ask_admin(server, "/healthz").status == server.ask().status == 200
    settings.write_text("threads = 2")
    server.wait_log(r"Reloaded\.")
    server.signal(signal.SIGHUP)
    server.wait_log("Waiting for the settings to be read", 2)
    assert server.stop() == 0


def test_a_reload_gives_up_on_such_a_disk(serve, write, tmp_path):
    write("prefork.toml", "")
    server = serve("sample:wsgi", "--boot-timeout", "3s")
    (tmp_path / "prefork.toml").unlink()
    os.mkfifo(tmp_path / "prefork.toml")
    assert "could not be read in 3s" in run(tmp_path, "reload").stderr
    (tmp_path / "prefork.toml").unlink()
    assert server.reload()


def test_under_reload_a_stop_does_not_wait_for_a_request(serve, gate):
    server = serve("sample:wsgi", "--reload")
    with hold(server, gate):
        server.signal(signal.SIGINT)
        assert server.process.wait(GUARD / 3) == 0


def test_under_reload_a_debugger_has_the_terminal_and_a_stop_gives_it_back(write, tmp_path):
    write("app.py", "import readline\ndef app(request):\n    secret = 41\n    breakpoint()\n    return ''")
    ours, theirs = pty.openpty()
    command = [need("setsid"), "--ctty", *PREFORK, "serve", "app:app", "--reload", "--port", "0"]
    environ = os.environ | {"PYTHONPATH": str(APPS.parent.parent), "TERM": "dumb"}
    process = subprocess.Popen(command, cwd=tmp_path, env=environ, stdin=theirs, stdout=theirs, stderr=theirs)

    def expect(pattern):
        screen = b""
        while not (match := re.search(pattern, screen)):
            screen += os.read(ours, 4096)
        return match

    try:
        port = int(expect(rb"Listening on \S+:(\d+) ")[1])
        with socket.create_connection(("127.0.0.1", port)) as sock:
            sock.sendall(request_bytes())
            expect(rb"\(Pdb\)")
            os.write(ours, b"secret + 1\n")
            expect(rb"42\s+\(Pdb\)")
            process.terminate()
            assert process.wait(GUARD) == 0
        assert termios.tcgetattr(ours)[3] & termios.ECHO
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_under_reload_an_edit_overtakes_an_import_that_hangs(serve, write):
    write("app.py", release("one"))
    server = serve("app:app", "--reload")
    write("app.py", release("two", "print('hanging'); time.sleep(600)"))
    server.wait_log("hanging")
    write("app.py", release("six"))
    until(lambda: version(server) == "six")
    assert "ERROR" not in server.log


@pytest.mark.parametrize(
    "path, matters",
    [
        ("src/shop/app.py", True),
        ("src/shop/page.html", True),
        ("prefork.toml", True),
        ("other/app.py", False),
        ("src/shop/notes.txt", False),
        ("src/shop/generated/deep/app.py", False),
        ("src/shop/test_app.py", False),
    ],
)
def test_what_is_watched_can_be_chosen(path, matters):
    settings = Settings(
        reload_dir=("src",), reload_include=("*.html",), reload_exclude=("generated", "test_*")
    )
    assert (Path("/site", path) in Watched(settings, "/site", "/site")) == matters
