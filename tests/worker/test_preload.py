"""--preload refuses what a fork would break, and nothing else."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

APP = "import helper\ndef app(request): return 'fine'"
HAZARDS = {
    "thread": (
        "threading.Thread(target=time.sleep, args=[99], name='poller', daemon=True).start()",
        "the thread 'poller', started at helper.py:2: --preload-allow 'poller'",
    ),
    "client": (
        "client = socket.create_connection(('127.0.0.1', {port}))",
        "a socket connected to 127.0.0.1:{port}, opened at helper.py:2: --preload-allow '127.0.0.1:{port}'",
    ),
    "client in C": (
        "client = _socket.socket(); client.connect(('127.0.0.1', {port}))",
        "a socket connected to 127.0.0.1:{port}, opened in helper.py: --preload-allow '127.0.0.1:{port}'",
    ),
    "unconnected": (
        "idle = socket.socket()",
        "a socket with no address, opened at helper.py:2: --preload-allow 'helper.py:2'",
    ),
    "sqlite": (
        "db = sqlite3.connect('data'); db.execute('create table if not exists t(x)')",
        "the SQLite file {directory}/data open, opened in helper.py: --preload-allow 'data'",
    ),
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_a_hazard_is_named_with_its_origin_and_can_be_accepted_by_that_name(serve, write, tmp_path, hazard):
    with socket.create_server(("127.0.0.1", 0)) as database:
        source, line = (
            each.format(port=database.getsockname()[1], directory=tmp_path) for each in HAZARDS[hazard]
        )
        write("helper.py", f"import _socket, socket, sqlite3, threading, time\n{source}")
        write("app.py", APP)
        refused = serve("app:app", "--preload", "--preload-allow", "something-else", wait=False)
        assert refused.wait() == 1 and refused.log.endswith(f"left:\n  {line}\n")
        name = re.search("--preload-allow '(.*)'", line)[1]
        assert serve("app:app", "--preload", "--preload-allow", name).ask().text == "fine"


def test_what_a_fork_does_not_break_is_accepted(serve, write):
    source = """
        import os, socket, threading, time
        def start():
            threading.Thread(target=time.sleep, args=[99], daemon=True).start()
        start()
        os.register_at_fork(after_in_child=start)
        threading.Thread(target=time.sleep, args=[0.2], name="errand").start()
        pair = socket.socketpair()
        os.register_at_fork(after_in_child=lambda: [each.close() for each in pair])
    """
    write("helper.py", source)
    write("app.py", APP)
    assert serve("app:app", "--preload").ask().text == "fine"


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_each_worker_has_its_own_copy_of_a_loop_that_the_import_made(serve, write, library):
    source = f"""
        import asyncio, time, {library}
        asyncio.set_event_loop(loop := {library}.new_event_loop())
        loop.run_until_complete(asyncio.sleep(0))
        async def app(request):
            await loop.run_in_executor(None, time.sleep, 0.002)
            return "fine"
    """
    write("app.py", source)
    server = serve("app:app", "--preload", workers=3)
    with ThreadPoolExecutor(6) as clients:
        assert set(clients.map(lambda _: server.ask().text, range(120))) == {"fine"}
    assert server.stop() == 0 and "Traceback" not in server.log
