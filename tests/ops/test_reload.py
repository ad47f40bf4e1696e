"""A reload is all or nothing, and clients notice neither."""

import os
import re
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
from collections import Counter

import pytest

from tests.ops.support import Traffic, release, run, status, version
from tests.support import is_gone, request_bytes, until

FAILING_LIFESPAN = """
async def app(scope, receive, send):
    await receive()
    await send({"type": "lifespan.startup.failed", "message": "no database"})
"""
BROKEN = {
    "raises": (release("new", "raise RuntimeError('a bad release')"), "RuntimeError: a bad release"),
    "hangs": (release("new", "time.sleep(600)"), r"--boot-timeout(.|\n)*app.py\", line 2"),
    "segfaults": (release("new", "import ctypes; ctypes.string_at(0)"), r"SIGSEGV(.|\n)*app.py\", line 2"),
    "exits": (release("new", "os._exit(0)"), "exited with code 0 while starting"),
    "fails lifespan": (FAILING_LIFESPAN, "no database"),
}


def test_twenty_reloads_reset_nothing_and_each_request_is_handled_once(serve, ordinary):
    server = serve("sample:wsgi", workers=2, command=ordinary)
    with Traffic(server, 8, "/?id={0}&note={0}", longest_pause=0.05) as traffic:
        for _ in range(20):
            assert server.reload()
    assert server.stop() == 0
    assert all(text.split()[1] == str(number) for number, text in traffic.answers.items())
    assert len({text.split()[0] for text in traffic.answers.values()}) > 20
    assert Counter(map(int, re.findall(r"NOTE (\d+) in", server.log))) == Counter(traffic.answers.keys())


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_release_leaves_the_old_one_serving_and_says_why(serve, write, fault):
    source, cause = BROKEN[fault]
    write("app.py", release("old"))
    server = serve("app:app", workers=2)
    before = server.workers()
    write("app.py", source)
    write("prefork.toml", "boot-timeout = '1.5s'" if fault == "hangs" else "")
    with Traffic(server) as traffic:
        result = run(server.cwd, "reload")
        traffic.wait_for(4)
    assert result.returncode == 1
    assert re.search(cause, result.stderr), result.stderr
    assert {text.split()[0] for text in traffic.answers.values()} == {"old"}
    until(lambda: server.workers() == before and len(server.templates()) == 1)


def test_a_failure_at_a_later_worker_is_rolled_back_although_the_old_files_are_gone(serve, write):
    write("app.py", release("old"))
    server = serve("app:app", workers=3)
    fail_in_slot_2 = "import prefork\nif prefork.current_worker().slot == 2: raise OSError('out of luck')"
    write("app.py", release("new", fail_in_slot_2))
    with Traffic(server):
        result = run(server.cwd, "reload")
    assert result.returncode == 1
    assert "out of luck" in result.stderr
    assert "[2/3]" in result.stdout and result.stdout.count("Rolling back") == 2
    assert [each["release"] for each in status(server)["workers"] if each["state"] == "ready"] == [1, 1, 1]
    assert {version(server) for _ in range(12)} == {"old"}


def test_a_preloaded_release_that_hangs_has_its_stack_logged(serve, write):
    write("app.py", release("old"))
    server = serve("app:app", "--preload")
    write("app.py", release("new", "time.sleep(600)"))
    write("prefork.toml", "boot-timeout = '1.5s'")
    assert not server.reload()
    assert re.search(r"still loading(.|\n)*app.py\", line 2(.|\n)*had not loaded after 1.5s", server.log)
    assert version(server) == "old"


def test_the_only_worker_serves_for_as_long_as_its_replacement_takes_to_import(serve, write, gate, tmp_path):
    write("app.py", release("old"))
    server = serve("app:app")
    write("app.py", release("new", f"print('importing'); open('{tmp_path}/gate').read(1)"))
    with Traffic(server) as traffic:
        server.signal(signal.SIGHUP)
        server.wait_log("importing")
        traffic.wait_for(50)
        assert version(server) == "old"
        gate.open()
        server.wait_log("Reloaded")
        until(lambda: version(server) == "new")


def test_preload_imports_each_release_once(serve, write, anyone):
    write("app.py", release("old", "print('imported')"))
    server = serve("app:app", "--preload", workers=3, command=anyone)
    assert version(server) == "old"
    write("app.py", release("new", "print('imported')"))  # the same size, and perhaps the same second
    assert server.reload()
    until(lambda: len(server.templates()) == 1)
    assert {version(server) for _ in range(6)} == {"new"}
    assert server.log.count("imported") == 2


def test_a_replacement_runs_the_code_that_its_release_began_with(serve, write):
    write("helper.py", "WORD = 'old'")
    write("app.py", release("{helper.WORD}", "import helper"))
    server = serve("app:app")
    write("helper.py", "WORD = 'new'")
    write("app.py", "def half_uploaded(")
    os.kill(server.workers()[0], signal.SIGKILL)
    server.wait_log("Replacing it")
    assert version(server) == "old"


def _deploy(root, name):
    """A release with a virtualenv of its own, which has a package of its own and can see prefork."""
    home = root / "releases" / name
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "venv"], check=True)
    packages = sysconfig.get_path("purelib", vars={"base": home / "venv"})
    with open(f"{packages}/outer.pth", "w") as outer, open(f"{packages}/dependency.py", "w") as dependency:
        outer.write(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
        dependency.write(f"VERSION = 'dependency-{name}'\n")
    (home / "app.py").write_text(release(f"code-{name},{{dependency.VERSION}}", "import dependency"))
    script = home / "venv/bin/prefork"
    script.write_text(f"#!{home}/venv/bin/python\nfrom prefork.cli import main\nmain()\n")
    script.chmod(0o755)
    (root / "next").symlink_to(home)
    (root / "next").replace(root / "current")


@pytest.mark.parametrize("how", ["cd", "--chdir"])
def test_a_symlink_is_followed_into_a_new_virtualenv_on_reload_and_only_then(serve, tmp_path, how):
    _deploy(tmp_path, "1")
    current = tmp_path / "current"
    if how == "cd":
        server = serve("app:app", command=["venv/bin/prefork"], cwd=current, env={"PWD": str(current)})
    else:
        server = serve("app:app", "--chdir", current, command=[current / "venv/bin/prefork"])
    _deploy(tmp_path, "2")
    os.kill(server.workers()[0], signal.SIGKILL)
    server.wait_log("Replacing it")
    assert version(server) == "code-1,dependency-1"

    assert run(current, "reload").returncode == 0
    shutil.rmtree(tmp_path / "releases/1")
    until(lambda: len(server.templates()) == 1)
    os.kill(server.workers()[0], signal.SIGKILL)
    server.wait_log("Replacing it", 2)
    assert version(server) == "code-2,dependency-2"
    assert status(server)["directory"] == str(tmp_path / "releases/2")

    _deploy(tmp_path, "3")
    shutil.rmtree(tmp_path / "releases/3/venv")
    assert "Cannot start" in run(current, "reload").stderr
    assert version(server) == "code-2,dependency-2"
    assert server.stop() == 0


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_reload_check_keeps_traffic_from_a_release_that_loads_but_does_not_work(serve, write, kind):
    source = "from prefork import Response\n{} app(request):\n    return Response('{}', {})\n"
    write("app.py", source.format(kind, "old", 200))
    server = serve("app:app", "--reload-check", "/health", workers=2)
    write("app.py", source.format(kind, "new", 500))
    with Traffic(server) as traffic:
        result = run(server.cwd, "reload")
    assert result.returncode == 1
    assert "GET /health answered 500" in result.stderr
    write("app.py", source.format(kind, "mended", 200))
    assert server.reload()
    assert status(server)["requests"] == len(traffic.answers)


def test_a_reload_rereads_the_settings_and_names_those_that_need_a_restart(launch, write):
    write("prefork.toml", "app = 'sample:handler'\nworkers = 1\nbind = '127.0.0.1:0'")
    server = launch("serve").wait_listening()
    write("prefork.toml", "app = 'sample:wsgi'\nworkers = 2\nbind = 'unix:elsewhere'\nmax-body = 4")
    result = run(server.cwd, "reload")
    assert result.returncode == 0
    assert "Only a restart can change --bind." in result.stdout
    assert status(server)["pools"] == {"http": 2}
    until(lambda: len(server.templates()) == 1)
    assert server.ask("/echo", "POST", body=b"12345").status == 413

    write("prefork.toml", "wrokers = 3")
    result = run(server.cwd, "reload")
    assert result.returncode == 1
    assert "Did you mean 'workers'?" in result.stderr
    assert server.ask().status == 200


def test_a_reload_that_arrives_during_another_runs_after_it(serve, launch, write, gate, tmp_path):
    write("app.py", release("first"))
    server = serve("app:app")
    write("app.py", release("second", f"print('importing'); open('{tmp_path}/gate').read(1)"))
    server.signal(signal.SIGHUP)
    server.wait_log("importing")
    write("app.py", release("third"))
    command = launch("reload")
    command.wait_log("after the reload that is under way")
    gate.open()
    assert command.wait() == 0
    assert command.log.count("is serving the new release") == 1
    until(lambda: version(server) == "third")


def test_a_long_request_neither_holds_up_a_reload_nor_is_cut_by_it(serve, gate):
    server = serve("sample:handler")
    [old] = server.workers()
    with server.connect() as client:
        client.send(request_bytes(gate.path))
        server.wait_log("NOTE gated")
        assert server.reload()
        assert server.ask().text != str(old)
        gate.open()
        assert client.read().text == str(old)
        until(lambda: is_gone(old))
        assert client.ask().status == 200


def test_reload_flag_follows_edits_and_outlasts_a_syntax_error(serve, write, tmp_path):
    name = ".hidden/site"
    write(f"{name}/app.py", release("one"))
    server = serve("app:app", "--reload", cwd=tmp_path / name)
    write(f"{name}/notes.txt", "not code")
    write(f"{name}/.venv/lib/other.py", "not_the_apps = True")
    write(f"{name}/app.py", release("two"))
    until(lambda: version(server) == "two")
    write(f"{name}/app.py", "def app(:")
    server.wait_log("SyntaxError")
    assert version(server) == "two"
    write(f"{name}/app.py", release("six"))
    until(lambda: version(server) == "six")
    assert set(re.findall(r"\] (.*) changed\.", server.log)) == {"app.py"}
    assert server.stop() == 0
