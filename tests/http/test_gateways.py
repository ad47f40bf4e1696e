"""What PEP 3333 and ASGI ask of a server in particular."""

import gzip
import json
import os
from http.client import IncompleteRead

import pytest

from tests.http.support import chunked
from tests.support import request_bytes


@pytest.fixture(scope="module", params=["corners", "validated"])
def wsgi(request, serve_for_module):
    server = serve_for_module(f"mirror:{request.param}", "--interface", "wsgi")
    yield server
    server.stop()
    assert "AssertionError" not in server.log and "WSGIWarning" not in server.log


@pytest.mark.parametrize(
    "path, status, text",
    [("/late", 201, "late"), ("/write", 200, "one two three"), ("/recover", 503, "recovered"),
     ("/memory", 200, "memory"), ("/caf%C3%A9?a=%20", 200, "plain"), ("/twice", 500, "Internal Server Error\n")],
)  # fmt: skip
def test_each_way_of_answering(wsgi, path, status, text):
    with wsgi.connect() as client:
        assert client.ask(path, "HEAD").status == status
        reply = client.ask(path)
    assert (reply.status, reply.text) == (status, text)


def test_exc_info_after_the_head_has_gone_breaks_the_response(wsgi):
    with pytest.raises(IncompleteRead):
        wsgi.ask("/recover?sent")
    wsgi.wait_log("LookupError: midway")


@pytest.mark.parametrize("last", [b"three", bytes(5 << 20)], ids=["in memory", "on disk"])
def test_the_input_is_a_file_that_ends_with_the_body(wsgi, last):
    with wsgi.connect() as client:
        client.send(
            request_bytes("/lines", "POST", {"Transfer-Encoding": "chunked"}) + chunked(b"one\ntwo\n", last)
        )
        assert client.read().body == b"on|e\n|two\n|" + last + b"|"


def test_a_wrapped_file_is_sent_from_where_it_stands(wsgi, tmp_path):
    (tmp_path / "plain").write_bytes(content := os.urandom(500_000))
    (tmp_path / "packed").write_bytes(gzip.compress(content))
    assert wsgi.ask(f"/file?{tmp_path}/plain").body == content[3:]
    assert wsgi.ask(f"/gzip?{tmp_path}/packed").body == content[3:]


def test_an_underscore_cannot_pass_for_a_hyphen(serve):
    headers = {"X-User": "a", "X_User": "b", "X_Legacy": "c", "Content_Length": "9"}
    environ = json.loads(serve("mirror:wsgi", "--allow-header", "X_Legacy").ask(headers=headers).body)
    assert (environ["HTTP_X_USER"], environ["HTTP_X_LEGACY"]) == ("a", "c")
    assert not any("LENGTH" in name for name in environ)
    scope = json.loads(serve("mirror:asgi").ask(headers=headers).body)
    assert scope["headers"][1:3] == [["x-user", "a"], ["x_user", "b"]]


def test_lifespan_state_reaches_each_request_and_shutdown_comes_last(serve):
    server = serve("mirror:living")
    assert [server.ask().text for _ in range(2)] == ['{"pool": "open"}'] * 2
    assert server.stop() == 0
    notes = [line for line in server.log.splitlines() if line.startswith("NOTE")]
    assert notes == ["NOTE afterthought", "NOTE afterthought", "NOTE shut down"]


@pytest.mark.parametrize("mode, lifespan", [("fails", "auto"), ("raises", "on"), ("lacks-a-key", "on")])
def test_a_failed_startup_stops_the_server_with_its_cause(serve, mode, lifespan):
    server = serve("mirror:living", "--lifespan", lifespan, env={"LIFESPAN": mode}, wait=False)
    assert server.wait() == 1
    assert "no database" in server.log and "Listening" not in server.log


def test_a_failed_shutdown_is_logged(serve):
    server = serve("mirror:living", env={"LIFESPAN": "fails-to-stop"})
    server.stop()
    assert "the pool is stuck" in server.log


def test_a_lifespan_that_dies_while_serving_is_logged(serve):
    server = serve("mirror:living", env={"LIFESPAN": "dies"})
    server.wait_log("the pool broke")
    assert (server.ask().status, server.stop()) == (200, 0)


@pytest.mark.parametrize("mode, lifespan", [("raises", "auto"), ("lacks-a-key", "auto"), ("fails", "off")])
def test_an_app_with_no_lifespan_is_served(serve, mode, lifespan):
    server = serve("mirror:living", "--lifespan", lifespan, env={"LIFESPAN": mode})
    assert (server.ask().text, server.stop()) == ("{}", 0)
    assert ("no database" in server.log) == (lifespan == "auto")


def test_a_lifespan_that_ends_in_a_cancellation_stops_at_once(serve):
    server = serve("mirror:living", "--graceful-timeout", "10m", env={"LIFESPAN": "cancels"})
    assert server.stop() == 0
    assert "ERROR" not in server.log


@pytest.mark.parametrize(
    "target, path, query",
    [("/a?b#c", "/a", "b"), ("/a#b?c", "/a", ""), ("//a/../b?", "//a/../b", ""), ("http://h?q=1", "/", "q=1"),
     ("/a%2Fb%23?c?d", "/a/b#", "c?d"), ("/{a}|?[b]=^", "/{a}|", "[b]=^"), ("/é?é", "/é", "é")],
)  # fmt: skip
def test_a_target_is_read_as_other_servers_read_it(mirrors, target, path, query):
    def seen(server):
        with server.connect() as client:
            return json.loads(client.send(f"GET {target} HTTP/1.1\r\nHost: h\r\n\r\n".encode()).read().body)

    environ, scope = map(seen, mirrors)
    path_bytes, query_bytes = (each.encode().decode("latin-1") for each in (path, query))
    assert (environ["PATH_INFO"], environ["QUERY_STRING"]) == (path_bytes, query_bytes)
    assert (scope["path"], scope["query_string"], scope["extensions"]) == (path, query, {})


@pytest.fixture(scope="module")
def mirrors(serve_for_module):
    return [serve_for_module(f"mirror:{interface}") for interface in ("wsgi", "asgi")]


def test_a_result_whose_iterator_is_not_itself_iterable_is_sent(serve, write):
    write(
        "app.py",
        """
        class Cursor:
            def __init__(self):
                self.rest = iter([b"a", b"b"])
            def __next__(self):
                return next(self.rest)
        class Result:
            def __iter__(self):
                return Cursor()
        def app(environ, start_response):
            start_response("200 OK", [])
            return Result()
        """,
    )
    assert serve("app:app").ask().text == "ab"
