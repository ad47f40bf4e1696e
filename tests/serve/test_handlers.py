"""`Request` and `Response`."""

import json

import pytest

APP = """
from prefork import Response

def handler(request):
    match request.path:
        case "/café/a b":
            return {
                "method": request.method,
                "query": request.query,
                "tags": request.query.getall("tag"),
                "agent": request.headers["user-AGENT"],
                "host": request.client[0],
                "json": request.json(),
            }
        case "/text":
            return "naïve"
        case "/bytes":
            return b"\\0"
        case "/list":
            return [1, "two"]
        case "/response":
            headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Type", "text/html")]
            return Response("<p>", 201, headers)
        case "/pieces":
            return Response(iter(["a", b"b", "", "é"]))
        case "/tuple":
            return "gone", 404

async def async_handler(request):
    if request.path == "/async-pieces":
        return pieces()
    return handler(request)

async def pieces():
    import asyncio
    for piece in "abc":
        await asyncio.sleep(0)
        yield piece
"""


@pytest.fixture(scope="module", params=["handler", "async_handler"])
def server(request, serve_for_module, tmp_path_factory):
    directory = tmp_path_factory.mktemp("app")
    (directory / "app.py").write_text(APP)
    return serve_for_module(f"app:{request.param}", cwd=directory)


def test_a_request_has_its_parts_decoded(server):
    reply = server.ask("/caf%C3%A9/a%20b?tag=x&tag=%C3%A9+y&empty=", "PUT", {"User-Agent": "u"}, b'{"a": 1}')
    assert json.loads(reply.body) == {
        "method": "PUT",
        "query": {"tag": "é y", "empty": ""},
        "tags": ["x", "é y"],
        "agent": "u",
        "host": "127.0.0.1",
        "json": {"a": 1},
    }


@pytest.mark.parametrize("body", [b"{", b"\xff", b"[" * 100_000], ids=["cut short", "not text", "too deep"])
def test_a_body_that_is_not_json_gets_400(server, body):
    reply = server.ask("/caf%C3%A9/a%20b", "POST", {"User-Agent": "u"}, body)
    assert reply.status == 400
    assert "not valid JSON" in reply.text


@pytest.mark.parametrize(
    ("path", "kind", "body"),
    [
        ("/text", "text/plain; charset=utf-8", "naïve".encode()),
        ("/bytes", "application/octet-stream", b"\0"),
        ("/list", "application/json", b'[1,"two"]'),
        ("/pieces", "text/plain; charset=utf-8", "abé".encode()),
    ],
)
def test_the_type_of_the_result_decides_the_content_type(server, path, kind, body):
    reply = server.ask(path)
    assert (reply.status, reply.headers["Content-Type"], reply.body) == (200, kind, body)


def test_a_response_chooses_status_and_headers(server):
    reply = server.ask("/response")
    assert reply.status == 201
    assert reply.headers.get_all("Set-Cookie") == ["a=1", "b=2"]
    assert reply.headers.get_all("Content-Type") == ["text/html"]


@pytest.mark.parametrize(("path", "kind"), [("/nothing", "NoneType"), ("/tuple", "tuple")])
def test_another_result_is_a_500_that_the_log_explains(server, path, kind):
    assert server.ask(path).status == 500
    server.wait_log(f"A handler must return .* not {kind}")


def test_an_async_handler_can_stream_from_an_async_generator(serve, write):
    write("app.py", APP)
    assert serve("app:async_handler").ask("/async-pieces").text == "abc"
