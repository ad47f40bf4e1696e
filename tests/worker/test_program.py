"""What an app can observe of its process is what it would observe in any Python program."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import termios

import pytest

from prefork.process import exits
from prefork.process.launch import interpreter_options
from tests.support import APPS, GUARD, PREFORK, is_gone, request_bytes, until

PYTHON = [sys.executable]
BUFFERED = {"PYTHONUNBUFFERED": ""}
OBSERVER = """
    import json, pickle, sys
    import __main__

    class Model: pass

    def app(request):
        import appended
        model = pickle.loads(b"c__main__\\nModel\\n)R.")
        facts = [sys.argv[1:], __main__.__file__, type(model) is Model, hasattr(__main__, "other")]
        return json.dumps([*facts, sys.flags.safe_path, sys.stdout.write_through, sys._xoptions])

    if __name__ == "__main__":
        import prefork
        sys.path.append("lib")
        prefork.Cluster({!r}, bind="127.0.0.1:0", workers=1, preload={}).run()
"""


@pytest.mark.parametrize(
    ("command", "spec", "preload"),
    [
        (["script.py"], "script:app", False),
        (["-m", "script"], "__main__:app", True),
        (["odd.name.py"], "__main__:app", False),
    ],
)
def test_arguments_options_path_and_main_module_outlast_a_reload(launch, write, command, spec, preload):
    script = write(command[-1].removesuffix(".py") + ".py", OBSERVER.format(spec, preload))
    write("lib/appended.py", "")
    server = launch("-uXmine=1", *command, "--model", "bïg", command=PYTHON, env=BUFFERED).wait_listening()
    expected = [["--model", "bïg"], str(script), True, False, False, True, {"mine": "1"}]
    assert json.loads(server.ask().body) == expected
    assert server.reload()
    assert json.loads(server.ask().body) == expected


@pytest.mark.parametrize("preload", [False, True])
def test_an_app_that_the_script_hands_over_has_all_that_the_script_gave_it(launch, write, preload):
    source = f"""
        import sys, prefork
        if __name__ == "__main__":
            try:
                prefork.run(lambda request: sys.argv[1], port=0, workers=2, preload={preload})
            finally:
                print("tidied up")
    """
    server = launch(write("script.py", source), "big", command=PYTHON).wait_listening()
    assert server.ask().text == "big"
    assert server.stop() == 0 and server.log.count("tidied up") == 1


def test_processes_that_a_worker_spawns_do_not_run_an_unguarded_script(launch, write):
    write("script.py", "import prefork; print('runs'); prefork.Cluster(run='job:main', workers=1).run()")
    source = """
        import multiprocessing
        def main():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print("got", pool.apply(abs, [-7]))
    """
    write("job.py", source)
    program = launch("script.py", command=PYTHON)
    assert program.wait() == 0 and "got 7" in program.log and program.log.count("runs") == 1


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("-m prefork -w 2", ""),
        ("-uOO -W error -Xdev app.py -B", "-u -O -O -W error -X dev"),
        ("-iumprefork -s", "-u"),
        ("--check-hash-based-pycs never -c pass", "--check-hash-based-pycs never"),
    ],
)
def test_the_interpreter_s_options_are_told_from_the_program_s(command, options):
    assert interpreter_options(["python", *command.split()]) == options.split()


@pytest.mark.parametrize(
    ("given", "code"), [(None, 0), (0, 0), (3, 3), (-1, 255), (256, 1), ("", 1), ("no", 1)]
)
def test_only_success_has_the_exit_code_0(given, code):
    assert exits.code_of(SystemExit(given)) == code


WRITER = """
    import atexit, ctypes, os, tempfile
    file = open("written", "a")
    file.write("once, ")
    atexit.register(print, "at exit")
    scratch = []

    def app(request):
        file.write("kept")
        scratch.append(tempfile.NamedTemporaryFile(dir=".", prefix="scratch"))
        print("a line")
        print("half a line", end="")
        ctypes.CDLL(None).printf(b"from C")
        return ""
"""


@pytest.mark.parametrize("how", ["stop", "preloaded", "term"])
def test_a_worker_that_leaves_writes_out_every_buffer(serve, write, tmp_path, how):
    write("app.py", WRITER)
    server = serve(
        "app:app", *["--preload"] * (how == "preloaded"), workers=1 + (how == "preloaded"), env=BUFFERED
    )
    server.ask()
    if how == "term":
        os.kill(server.workers()[0], signal.SIGTERM)
        server.wait_log("at exit")
    assert server.stop() == 0
    assert all(each in server.log for each in ("half a line", "from C", "at exit"))
    assert (tmp_path / "written").read_text().count("kept") == 1
    assert how == "term" or (tmp_path / "written").read_text() == "once, kept"
    assert how != "stop" or not list(tmp_path.glob("scratch*"))


def test_a_stop_that_signals_the_whole_group_is_as_clean_as_any(serve):
    server = serve("sample:handler", workers=2)
    os.killpg(server.pid, signal.SIGTERM)
    assert server.wait() == 0 and "while draining" not in server.log


def test_a_worker_that_is_killed_has_lost_no_line(serve, write):
    write("app.py", WRITER)
    server = serve("app:app", env=BUFFERED)
    server.ask()
    os.kill(server.workers()[0], signal.SIGKILL)
    server.wait_log("a line\n")


@pytest.mark.parametrize("flags", [(), ("--preload",), ("--threads", 2)])
def test_coverage_follows_the_app_into_its_workers(serve, write, tmp_path, flags):
    write(
        "app.py", "def app(request):\n    if request.path == '/':\n        return 'seen'\n    return 'unseen'"
    )
    coverage = [*PYTHON, "-m", "coverage"]
    server = serve(
        "app:app", *flags, command=[*coverage, "run", "-p", "--branch", "--source=.", "-m", "prefork"]
    )
    server.ask()
    assert server.stop() == 0
    for step in ("combine", "json"):
        subprocess.run([*coverage, step, "-q"], cwd=tmp_path, check=True)
    [(name, lines)] = json.loads((tmp_path / "coverage.json").read_text())["files"].items()
    assert (name, lines["executed_lines"], lines["missing_branches"]) == ("app.py", [1, 2, 3], [[2, 4]])


def test_a_job_can_read_the_terminal_and_set_its_mode(write, tmp_path):
    source = """
        import subprocess
        from prefork.jobs import Queue
        queue = Queue("sqlite:///jobs.db")
        @queue.task
        def ask():
            subprocess.run(["stty", "-echo"], check=True)
            open("heard", "x").write(input())
        ask.enqueue()
    """
    write("app.py", source)
    ours, terminal = pty.openpty()
    with subprocess.Popen(
        [*PREFORK, "work", "app:queue", "-w", "1", "--graceful-timeout", "1"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(APPS.parent.parent)},
        preexec_fn=lambda: os.login_tty(terminal),
    ) as master:
        try:
            os.write(ours, b"typed\n")
            heard = tmp_path / "heard"
            until(lambda: heard.exists() and heard.read_text() == "typed")
            assert not termios.tcgetattr(terminal)[3] & termios.ECHO
        finally:
            master.send_signal(signal.SIGQUIT)
            master.wait(GUARD)
            os.close(ours)
            os.close(terminal)


@pytest.mark.parametrize("bind", ["127.0.0.1:0", "unix:app.sock"])
def test_a_new_master_can_listen_while_a_dead_one_s_worker_finishes_its_request(serve, tmp_path, bind):
    os.mkfifo(gate := tmp_path / "gate")
    old = serve("sample:handler", "--bind", bind)
    [worker] = old.workers()

    def is_refused():
        try:
            old.connect().close()
        except (ConnectionRefusedError, ConnectionResetError):
            return True

    with old.connect() as client:
        client.send(request_bytes(f"/gate?fifo={gate}&note=gated"))
        old.wait_log("NOTE gated")
        old.signal(signal.SIGKILL)
        until(is_refused)
        assert serve("sample:handler", "--bind", old.url.removeprefix("http://")).ask().status == 200
        gate.write_text("x")
        assert client.read().status == 200
    until(lambda: is_gone(worker))


def test_an_inherited_listener_is_left_open_for_the_next_master(serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags, options = ("--bind", f"fd:{listener.fileno()}"), {"pass_fds": [listener.fileno()]}
        old = serve("sample:handler", *flags, **options)
        old.signal(signal.SIGKILL)
        old.wait()
        assert listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
