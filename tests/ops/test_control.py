"""The commands: how they find a server, who may use them, and what they show."""

import os
import pty
import re
import select
import signal
import stat
import subprocess
import termios

from tests.ops.support import JOBS, Traffic, needs_root, release, run, status
from tests.support import GUARD, PREFORK, is_gone, request_bytes, until


def test_status_shows_each_worker_and_what_it_is_running(serve, gate):
    server = serve("sample:handler", workers=2)
    for _ in range(5):
        server.ask()
    with server.connect() as client:
        client.send(request_bytes(gate.path))
        busy = int(server.wait_log(r"NOTE gated in (\d+)")[1])
        until(lambda: max(each["load"] for each in status(server)["workers"]) > 0.5)
        document, text = status(server), run(server.cwd, "status").stdout
        gate.open()
    assert (document["pid"], document["state"], document["requests"]) == (server.pid, "running", 5)
    assert sorted(each["pid"] for each in document["workers"]) == server.workers()
    assert sum(each["requests"] for each in document["workers"]) == 5
    assert {each["pid"]: each["running"] for each in document["workers"] if each["running"]} == {
        busy: "GET /gate"
    }
    assert re.search(rf"^http +\d +{busy} +ready .* GET /gate$", text, re.MULTILINE)


def test_an_async_worker_that_only_waits_has_no_load(serve, write):
    write(
        "app.py",
        "import asyncio\nasync def app(request):\n    print('waiting')\n    await asyncio.sleep(600)",
    )
    server = serve("app:app")
    with server.connect() as client:
        client.send(request_bytes())
        server.wait_log("waiting")
        worker = until(lambda: next((w for w in status(server)["workers"] if w["running_for"] > 0.5), None))
    assert worker["load"] < 0.2


def test_scale_waits_for_the_workers_and_outlasts_a_reload(serve):
    server = serve("sample:handler")
    with Traffic(server):
        assert run(server.cwd, "scale", 3).stdout == "Running 3 workers.\n"
        assert [each["state"] for each in status(server)["workers"]] == ["ready"] * 3
        assert run(server.cwd, "scale", 2).returncode == 0
        assert server.reload()
        until(lambda: len(server.workers()) == 2)
    for arguments, complaint in ((["0"], "from 1 to 1024"), (["2", "--pool", "job"], "no pool 'job'")):
        result = run(server.cwd, "scale", *arguments)
        assert result.returncode == 1 and complaint in result.stderr


def test_scale_reports_a_worker_that_cannot_start(serve, write):
    write("app.py", release("any", "if os.path.exists('full'): raise OSError('too many clients')"))
    server = serve("app:app")
    write("full", "")
    result = run(server.cwd, "scale", 2)
    assert result.returncode == 1 and "OSError: too many clients" in result.stderr


def test_the_commands_cover_job_workers(serve, write):
    write("app.py", JOBS)
    server = serve("app:app", "--jobs", "app:queue", "--job-workers", 1)
    assert run(server.cwd, "scale", 2, "--pool", "job").stdout == "Running 2 job workers.\n"
    assert "[3/3]" in run(server.cwd, "reload").stdout
    job = server.ask("/?for=600").text
    until(
        lambda: (
            [(w["pool"], job in w["running"]) for w in status(server)["workers"] if w["running"]]
            == [("job", True)]
        )
    )
    assert status(server)["pools"] == {"http": 1, "job": 2}
    assert run(server.cwd, "stop", "--now").returncode == 0


def test_the_commands_cover_proxy_workers(serve, launch, tmp_path):
    backend = serve("sample:handler")
    (front := tmp_path / "front").mkdir()
    route = f"/={backend.host}:{backend.port}"
    proxy = launch("proxy", "-b", "127.0.0.1:0", "-w", 1, "--route", route, cwd=front).wait_listening()
    with Traffic(proxy) as traffic:
        assert run(front, "scale", 2).returncode == run(front, "reload").returncode == 0
    assert (status(proxy)["command"], status(proxy)["requests"]) == ("proxy", len(traffic.answers))


def test_stop_returns_once_the_server_has_drained_and_gone(serve, launch, gate):
    server = serve("sample:handler")
    with server.connect() as client:
        client.send(request_bytes(gate.path))
        server.wait_log("NOTE gated")
        command = launch("stop")
        command.wait_log("Stopping")
        assert "The server is stopping." in run(server.cwd, "reload").stderr
        assert command.process.poll() is None
        gate.open()
        assert client.read().status == 200
    assert command.wait() == 0
    assert is_gone(server.pid)
    assert server.wait() == 0
    assert "No server was started from" in run(server.cwd, "stop").stderr


def test_two_servers_from_one_directory_both_run_and_commands_say_how_to_choose(serve):
    first, second = serve("sample:handler"), serve("sample:wsgi")
    result = run(first.cwd, "stop")
    assert result.returncode == 1
    assert f"--master {first.pid}  serve sample:handler {first.url}" in result.stderr
    assert f"--master {second.pid}  serve sample:wsgi {second.url}" in result.stderr
    assert run("/", "stop", "--master", first.pid).returncode == 0
    assert status(second)["pid"] == second.pid


def test_a_shell_that_is_still_in_a_deleted_release_finds_the_server(serve, tmp_path):
    for name in ("1", "2"):
        (tmp_path / name).mkdir()
    (current := tmp_path / "current").symlink_to("1")
    server = serve("sample:handler", "--chdir", current)
    deploy = ["sh", "-c", f'ln -sfn 2 {current} && rm -r {tmp_path}/1 && exec "$@"', "sh", *PREFORK]
    assert run(current, "reload", command=deploy).returncode == 0
    assert status(server)["directory"] == str(tmp_path / "2")


def test_a_named_socket_is_private_exclusive_and_removed(serve, tmp_path):
    path = tmp_path / "control.sock"
    killed = serve("sample:handler", "--control", path)
    assert status(killed)["pid"] == killed.pid
    killed.signal(signal.SIGKILL)
    killed.wait()
    assert "No server is listening on" in run("/", "status", "--control", path).stderr

    named, plain = serve("sample:handler", "--control", path), serve("sample:handler")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert (status(named, "--control", path)["pid"], status(plain)["pid"]) == (named.pid, plain.pid)
    rival = serve("sample:handler", "--control", path, wait=False)
    assert rival.wait() == 1 and "is in use" in rival.log
    assert run("/", "stop", "--control", path).returncode == 0
    assert not path.exists()


@needs_root
def test_another_user_cannot_command_a_server(serve, ordinary):
    server = serve("sample:handler")
    for arguments in ((), ("--master", server.pid)):
        result = run(server.cwd, "stop", *arguments, command=ordinary)
        assert result.returncode == 1 and "belongs to uid 0" in result.stderr
    # The master must refuse by itself, and not count on the command's manners.
    unchecked = f"""
from prefork.cli.remote import Remote, rendezvous
[entry] = (each for each in rendezvous.entries() if each.pid == {server.pid})
Remote(entry.address).ask("stop")"""
    assert "ServerGone" in run(server.cwd, "-c", unchecked, command=ordinary[:-2]).stderr
    assert status(server)["state"] == "running"


@needs_root
def test_root_commands_another_users_server_only_by_naming_it(serve, ordinary):
    server = serve("sample:handler", command=ordinary)
    assert f"name it with --master {server.pid}" in run(server.cwd, "status").stderr
    assert run(server.cwd, "status", command=ordinary).returncode == 0
    assert run(server.cwd, "stop", "--master", server.pid).returncode == 0


def test_top_follows_the_workers_and_shows_a_path_as_text(serve, write):
    write("app.py", "import time\ndef app(request):\n    time.sleep(600)")
    server = serve("app:app")
    ours, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    environment = {"TERM": "xterm", "PWD": str(server.cwd)}
    command = [*PREFORK, "top", "--interval", "0.1"]
    top = subprocess.Popen(command, cwd=server.cwd, env=environment, stdin=terminal, stdout=terminal)

    def read_until(wanted, screen=b""):
        while wanted not in screen:
            assert select.select([ours], [], [], GUARD)[0], screen
            screen += os.read(ours, 65536)

    try:
        read_until(b"%d" % server.workers()[0])
        with server.connect() as client:
            client.send(request_bytes("/[red]x[/blue]"))
            read_until(b"GET /[red]x[/blue]")
        os.write(ours, b"q")
        read_until(b"\x1b[?1049l")  # It has left the alternate screen.
        assert top.wait(GUARD) == 0
        assert termios.tcgetattr(terminal)[3] & termios.ECHO
    finally:
        top.kill()
        top.wait()
        os.close(ours)
        os.close(terminal)
