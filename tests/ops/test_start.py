"""A server that cannot start says why, once, and exits 1."""

import os
import re
import socket

import pytest

from tests.ops.support import release
from tests.support import PREFORK, need


def failure(server):
    assert server.wait() == 1
    assert server.log.count("Error: ") >= 1 and "Listening" not in server.log
    return server.log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ap:app"], r"There is no module 'ap' in .* Did you mean 'app:app'\?"),
        (["app:ap"], r"app.py has no attribute 'ap'. Did you mean 'app:app'\?"),
        (["app.py"], r"'app.py' is a file; name a module. Did you mean 'app:app'\?"),
        (["app"], r"Say what to run in 'app', as MODULE:NAME. Did you mean 'app:app'\?"),
        (["app:os"], r"'app:os' is not callable.*"),
        (["app:create"], r".* Did you mean 'app:create\(\)'\?"),
        (["app:app", "--timeout", "soon"], r"Bad value 'soon' for --timeout.*"),
        (["app:app", "--chdir", "nowhere"], r"There is no directory .*nowhere \(--chdir\)\."),
        (["app:app", "--user", "no-such-user"], r"There is no user 'no-such-user' \(--user\)\."),
        (
            ["app:app", "--pid", "nowhere/pid"],
            r"Cannot write nowhere/pid \(--pid\): No such file or directory\.",
        ),
        (
            ["app:app", "--control", "app.py"],
            r"Cannot listen on .*app.py \(--control\): A file that is not a.*",
        ),
    ],
)
def test_a_mistake_gets_one_line(serve, write, arguments, message):
    write("app.py", release("any", "def create(): return app"))
    assert re.fullmatch(f"Error: {message}\n", failure(serve(*arguments, workers=3, wait=False)))


@pytest.mark.parametrize("flags", [(), ("--preload",)])
def test_an_exception_at_import_shows_the_apps_traceback_once(serve, write, flags):
    write("app.py", "import helper")
    write("helper.py", "import a_missing_dependency")
    log = failure(serve("app:app", *flags, workers=3, wait=False))
    assert re.findall(r'File ".*/(.*)"', log) == ["app.py", "helper.py"]
    assert log.endswith("No module named 'a_missing_dependency'\n")


@pytest.mark.parametrize("flag", ["--bind", "--admin"])
def test_a_port_in_use_is_named_with_its_holder(serve, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        log = failure(serve("sample:handler", flag, address, wait=False))
    assert f"{address} is in use by pid {os.getpid()}" in log
    assert log.endswith(f"Choose another address with {flag}.\n")


def test_preload_allows_what_is_safe_to_share(serve, write):
    source = """
import logging, random, socket, sqlite3
logging.basicConfig(filename="app.log")
statsd = socket.socket(type=socket.SOCK_DGRAM)
careful = sqlite3.connect("careful.db")
os.register_at_fork(before=careful.close)
"""
    write("app.py", release("{random.random()}", source))
    server = serve("app:app", "--preload", "--max-requests", 1)
    first, answers = server.workers(), [server.ask().text.split()]
    while len(answers) < 2:
        if int((answer := server.ask().text.split())[1]) not in first:
            answers.append(answer)
    assert answers[0][0] != answers[1][0], "workers share their random state"


def test_the_number_of_workers_follows_affinity_and_the_reason_is_logged(serve):
    if os.cpu_count() == 1:
        pytest.skip("there is only one CPU")
    pinned = [need("taskset"), "-c", str(min(os.sched_getaffinity(0))), *PREFORK]
    server = serve("sample:handler", workers="auto", command=pinned)
    assert "with 1 worker (CPU affinity allows 1 of" in server.log
    assert len(server.workers()) == 1
