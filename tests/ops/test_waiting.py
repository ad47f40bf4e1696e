"""What a reload or a stop waits for, what it says meanwhile, and what it never waits for."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from prefork.config import Settings
from prefork.supervisor.integrations.autoreload import Watched
from tests.ops.support import ADMIN, ask_admin, release, run, version
from tests.support import GUARD, PREFORK, request_bytes, until


def hold(server, gate):
    client = server.connect().send(request_bytes(gate.path))
    server.wait_log("NOTE gated")
    return client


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
