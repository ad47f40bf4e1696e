"""Nothing of one request reaches another."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime

import pytest

from tests.support import Program, need, request_bytes, until


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    directory = tmp_path_factory.mktemp("caches")
    memcached, redis = directory / "memcached", directory / "redis"
    as_root = ["-u", "root"]  # ignored for any other user
    programs = [
        Program([need("memcached"), *as_root, "-s", memcached], directory),
        Program([need("redis-server"), "--port", "0", "--unixsocket", redis, "--save", ""], directory),
    ]
    for path in (memcached, redis):
        with socket.socket(socket.AF_UNIX) as sock:
            until(lambda sock=sock, path=path: sock.connect_ex(str(path)) == 0)
    yield {"MEMCACHED": f"unix:{memcached}", "REDIS": f"unix://{redis}"}
    for program in programs:
        program.process.terminate()
        program.wait()


@pytest.mark.parametrize(
    "flags",
    [["django_asgi"], ["django_wsgi"], ["django_wsgi", "--threads", 4], ["flask_app", "--threads", 4], ["fastapi_app"]],
    ids=str,
)  # fmt: skip
def test_no_request_finds_the_mark_of_another(serve, caches, flags):
    server = serve(f"marking:{flags[0]}", *flags[1:], env=caches)

    def visit(number):
        paths = [f"/user{number}-{each}" for each in range(20)]
        with server.connect() as client:
            replies = [client.ask(path) for path in paths[:10]]
            client.send(b"".join(map(request_bytes, paths[10:])))
            replies += [client.read() for _ in paths[10:]]
        return {(reply.status, *json.loads(reply.body)) for reply in replies}

    with ThreadPoolExecutor(6) as pool:
        assert set().union(*pool.map(visit, range(6))) == {(200,)}


def test_django_under_wsgi_keeps_its_cache_connection(serve, caches):
    server = serve("marking:django_wsgi", env=caches)
    assert len({json.loads(server.ask("/redis").body) for _ in range(5)}) == 1


def test_what_an_async_stream_has_sent_arrives_before_it_blocks(serve, write):
    write(
        "app.py",
        """
        import threading
        async def app(scope, receive, send):
            await send({"type": "http.response.start", "status": 200})
            for _ in range(40):
                await send({"type": "http.response.body", "body": b"x", "more_body": True})
            threading.Event().wait()
        """,
    )
    with serve("app:app", "--timeout", 0).connect() as client:
        assert client.send(request_bytes()).begin().read(40) == b"x" * 40


@pytest.mark.parametrize("interface", ["handler", "wsgi", "asgi"])
def test_the_date_is_that_of_the_answer(serve, interface):
    server = serve(f"sample:{interface}")
    asked = time.time()
    reply = server.ask("/sleep?for=1")
    assert parsedate_to_datetime(reply.headers["Date"]).timestamp() >= int(asked) + 1


def test_an_app_that_nests_event_loops_logs_nothing(serve, write):
    pytest.importorskip("nest_asyncio", reason="it does not support this Python")
    write(
        "app.py",
        """
        import asyncio, nest_asyncio
        nest_asyncio.apply()
        async def handler(request):
            return asyncio.run(asyncio.sleep(0.002, request.path))
        """,
    )
    server = serve("app:handler")
    with ThreadPoolExecutor(4) as pool:
        paths = [f"/{each}" for each in range(40)]
        assert [reply.text for reply in pool.map(server.ask, paths)] == paths
    assert server.stop() == 0
    assert "Traceback" not in server.log and "ERROR" not in server.log
