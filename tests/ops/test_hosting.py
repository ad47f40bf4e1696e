"""Under systemd, in a container, as another user, and on a machine that has run out of something."""

import os
import signal
import socket
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.ops.support import (
    ADMIN,
    NOBODY,
    as_ordinary_user,
    ask_admin,
    in_namespaces,
    needs_root,
    release,
    run,
    status,
    version,
)
from tests.support import GUARD, PREFORK, Client, is_gone, request_bytes, until


def shell(script, *command):
    """`command`, in the same process as a shell that has first run `script`."""
    return ["sh", "-c", f'{script} && exec "$@"', "sh", *command]


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_of_readiness_reloads_life_and_the_stop(serve, write, gate, tmp_path, abstract):
    write("app.py", release('{"NOTIFY_SOCKET" in os.environ}', f"open('{tmp_path}/gate', 'rb', 0).read(1)"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("" if abstract else str(tmp_path / "notify"))
        systemd.settimeout(GUARD)
        address = os.fsdecode(systemd.getsockname()).replace("\0", "@")
        server = serve("app:app", wait=False, env={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "900000"})

        def hear(skipping=b"WATCHDOG=1"):
            notice = next(each for each in iter(lambda: systemd.recv(4096), None) if each != skipping)
            return dict(line.split("=", 1) for line in notice.decode().splitlines())

        assert [hear(skipping=None) for _ in range(3)] == [{"WATCHDOG": "1"}] * 3
        gate.open()
        assert hear()["READY"] == "1"
        assert version(server.wait_listening()) == "False"

        write("app.py", "raise OSError('a bad release')")
        asked = time.monotonic()
        server.signal(signal.SIGHUP)
        notice = hear()
        assert notice["RELOADING"] == "1" and asked <= int(notice["MONOTONIC_USEC"]) / 1e6 <= time.monotonic()
        assert hear() == {"READY": "1", "STATUS": "Running; the last reload failed: OSError: a bad release"}
        server.signal(signal.SIGTERM)
        assert hear()["STOPPING"] == "1"


def test_activated_sockets_are_served_and_stay_usable_for_the_next_server(launch):
    with socket.create_server(("127.0.0.1", 0)) as web, socket.create_server(("127.0.0.1", 0)) as admin:
        activate = (
            "import os, sys; a, b = map(int, sys.argv[1:3]); os.dup2(a, 3); os.dup2(b, 4); "
            "os.environ['LISTEN_PID'] = str(os.getpid()); os.execv(sys.argv[3], sys.argv[3:])"
        )
        fds = [web.fileno(), admin.fileno()]
        for _ in range(2):
            with Client(socket.create_connection(web.getsockname())) as early:
                early.send(request_bytes())
                server = launch(
                    *("serve", "sample:handler", "--workers", 1),
                    command=[PREFORK[0], "-c", activate, *map(str, fds), *PREFORK],
                    env={"LISTEN_FDS": "2", "LISTEN_FDNAMES": "web.socket:admin"},
                    pass_fds=fds,
                )
                assert early.read().status == 200
            assert (server.wait_listening().host, server.port) == web.getsockname()
            assert ask_admin(server, "/readyz").status == 200
            assert server.stop() == 0


def test_the_pid_file_is_exclusive_survives_a_kill_and_is_removed(serve, write, tmp_path):
    path = tmp_path / "server.pid"
    killed = serve("sample:handler", "--pid", path)
    rival = serve("sample:handler", "--pid", path, wait=False)
    assert rival.wait() == 1 and f"is in use by pid {killed.pid}" in rival.log
    assert path.read_text() == f"{killed.pid}\n"
    killed.signal(signal.SIGKILL)
    killed.wait()
    server = serve("sample:handler", "--pid", path)
    assert path.read_text() == f"{server.pid}\n"
    assert server.stop() == 0
    assert not path.exists()


def test_a_file_that_is_not_a_pid_file_is_left_alone(serve, write):
    path = write("notes.txt", "precious")
    assert serve("sample:handler", "--pid", path, wait=False).wait() == 1
    assert path.read_text() == "precious"


def test_each_process_has_a_title(serve):
    server = serve("sample:handler")
    titles = [
        " ".join(psutil.Process(pid).cmdline()).strip()
        for pid in (server.pid, *server.templates(), *server.workers())
    ]
    assert titles == ["prefork: master [sample:handler]", "prefork: template", "prefork: worker 1"]


@needs_root
@pytest.mark.parametrize("flags", [(), ("--preload",)])
def test_the_app_never_runs_as_root_under_user(serve, flags):
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        who = "IDS = os.getresuid(), os.getresgid(), 0 in os.getgroups()"
        Path(directory, "app.py").write_text(release("{IDS};", who))
        server = serve("app:app", "--user", "nobody", "--group", 4242, *flags, cwd=directory)
        assert server.reload()
        assert server.ask().text.partition(";")[0] == str(((NOBODY,) * 3, (4242,) * 3, False))
        assert server.stop() == 0


def test_only_root_may_choose_a_user(serve, ordinary):
    server = serve("sample:handler", "--user", "root", command=ordinary, wait=False)
    assert server.wait() == 1 and "Only root can" in server.log


def test_as_pid_1_the_master_reaps_strangers_and_obeys_term(serve, write):
    source = """
        import os
        def app(request):
            if not (child := os.fork()):
                os.fork()
                os._exit(9)
            os.waitpid(child, 0)
            return str(os.getpid())
    """
    write("app.py", source)
    server = serve("app:app", command=[*in_namespaces("--pid", "--kill-child", "--mount-proc"), *PREFORK])
    assert "the master's pid is 1." in server.log
    [master] = psutil.Process(server.pid).children()
    try:
        assert len({server.ask().text for _ in range(10)}) == 1
        until(lambda: len(master.children()) == 1, "the orphans to be reaped")
        assert run(server.cwd, "reload").returncode == 0
    finally:
        master.terminate()
    assert server.wait() == 0
    assert "ERROR" not in server.log


def test_a_read_only_machine_with_no_home_serves_and_obeys_commands(serve, write):
    write("app.py", release("any"))
    freeze = "findmnt -rno TARGET | xargs -n1 mount -o remount,bind,ro 2>/dev/null; ! test -w /tmp"
    command = [*in_namespaces("--mount"), *shell(freeze, *as_ordinary_user(), *PREFORK)]
    server = serve("app:app", *ADMIN, command=command, env={"HOME": "/nonexistent"})
    assert server.ask("/", "POST", body=b"small").status == ask_admin(server, "/metrics").status == 200
    assert run(server.cwd, "reload", command=command).returncode == 0
    assert run(server.cwd, "stop", command=command).returncode == 0
    assert server.wait() == 0
    assert all(" INFO " in line for line in server.log.splitlines())


def test_a_full_disk_under_the_log_costs_only_log_lines(launch, tmp_path):
    (tmp_path / "logs").mkdir()
    script = "mount -t tmpfs -o size=64k tmpfs logs && exec >>logs/log 2>&1"
    command = [*in_namespaces("--mount"), *shell(script, *PREFORK)]
    server = launch("serve", "sample:wsgi", "-w", 1, "-b", "unix:web", "--access-log", command=command)
    server.url, logs = "unix:web", Path(f"/proc/{server.pid}/root{tmp_path}/logs")
    until(lambda: (logs / "log").exists() and "Listening" in (logs / "log").read_text())
    with suppress(OSError):
        (logs / "ballast").write_bytes(bytes(1 << 17))
    assert {server.ask("/unlogged" + "g" * 500).status for _ in range(40)} == {200}
    assert server.ask("/raise").status == 500
    with server.connect() as client:
        client.send(request_bytes("/kill")).rest()
    assert run(tmp_path, "reload").returncode == 0
    assert (logs / "log").read_text().count("/unlogged") < 40

    (logs / "ballast").unlink()
    assert server.ask("/logged-again").status == 200
    until(lambda: "/logged-again" in (logs / "log").read_text())
    assert server.stop() == 0


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
@pytest.mark.parametrize("crowd_sends", [request_bytes(), b"GET / HT"], ids=["idle", "stalled"])
def test_more_clients_than_descriptors_degrade_service_only_while_they_stay(serve, interface, crowd_sends):
    server = serve(f"sample:{interface}", *ADMIN, workers=2, command=[*as_ordinary_user(256), *PREFORK])
    with ExitStack() as crowd:
        for _ in range(600):
            sock = crowd.enter_context(socket.create_connection((server.host, server.port), GUARD))
            sock.sendall(crowd_sends)
        server.wait_log("ulimit -n")
        assert ask_admin(server, "/healthz").status == 200
        assert run(server.cwd, "reload", command=[*as_ordinary_user(), *PREFORK]).returncode == 0
        if crowd_sends == request_bytes():
            assert server.ask().status == 200
    assert server.ask().status == 200
    until(lambda: status(server, "--master", server.pid)["connections"] == 0)
    assert server.stop() == 0
    assert "Traceback" not in server.log


def test_a_master_with_no_descriptor_to_spare_recovers(serve):
    server = serve("sample:handler", *ADMIN)
    master = psutil.Process(server.pid)
    worker, limits = int(server.ask().text), master.rlimit(psutil.RLIMIT_NOFILE)
    master.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    assert not server.reload()
    os.kill(worker, signal.SIGKILL)
    server.wait_log(r"Cannot start worker \d+: Too many open files")
    with server.connect() as client:
        client.send(request_bytes())
        master.rlimit(psutil.RLIMIT_NOFILE, limits)
        assert client.read().status == 200
    assert is_gone(worker)
    assert ask_admin(server, "/healthz").status == 200
    assert server.reload()


@needs_root
def test_a_socket_file_has_the_chosen_mode_and_group(serve, tmp_path):
    serve("sample:wsgi", "--bind", "unix:app.sock", "--socket-mode", "660", "--group", NOBODY)
    found = (tmp_path / "app.sock").stat()
    assert (found.st_mode & 0o777, found.st_gid) == (0o660, NOBODY)
