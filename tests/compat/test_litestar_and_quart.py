"""One small app, written in Litestar and in Quart."""

import json
from pathlib import Path

import pytest

from tests.http.support import websocket
from tests.support import GUARD


@pytest.fixture(scope="module", params=["with_litestar", "with_quart"])
def server(site, request):
    server = site(f"{request.param}:app")
    server.source = Path(__file__).parent / f"apps/{request.param}.py"
    assert "app started" in server.log
    yield server
    server.stop_cleanly()
    assert "app stopped" in server.log


def test_json_with_a_length_and_in_chunks(server):
    data = {str(number): number for number in range(30_000)}
    text = json.dumps(data).encode()
    for content in (text, iter([text[:9], text[9:]])):
        reply = server.http.post("/echo", content=content, headers={"Content-Type": "application/json"})
        assert (reply.status_code, reply.json()) == (201, data)


def test_a_stream_a_file_and_a_missing_page(server):
    assert server.http.get("/stream").text == "one two three"
    assert server.http.get("/file").content == server.source.read_bytes()
    assert server.http.get("/missing").status_code == 404


def test_a_websocket(server):
    with websocket(server, "/shout") as client:
        for word in ("one", "twö"):
            client.send(word)
            assert client.recv(GUARD) == word.upper()
