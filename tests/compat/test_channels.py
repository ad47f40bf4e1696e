"""Django with Channels."""

import pytest
from websockets.exceptions import InvalidStatus

from tests.http.support import websocket
from tests.support import GUARD


@pytest.fixture(scope="module")
def server(site):
    yield (server := site("with_channels:app"))
    server.stop_cleanly()


def test_a_group_hears_its_members_and_a_view(server):
    cookie = server.http.get("/log-in/ada").headers["set-cookie"].partition(";")[0]
    with (
        websocket(server, "/room", origin=server.url, additional_headers={"Cookie": cookie}) as speaker,
        websocket(server, "/room", origin=server.url) as listener,
    ):
        speaker.send('"hello"')
        assert [each.recv(GUARD) for each in (speaker, listener)] == ['"ada: hello"'] * 2
        server.http.post("/announce", content="closing")
        assert [each.recv(GUARD) for each in (speaker, listener)] == ['"closing"'] * 2


def test_a_synchronous_consumer_has_its_subprotocol_and_hears_the_close_code(server):
    with websocket(server, "/reverse", origin=server.url, subprotocols=["v1", "v2"]) as client:
        client.send(b"abc")
        assert (client.subprotocol, client.recv(GUARD)) == ("v2", b"cba")
        client.close(4001)
    server.wait_log("left with 4001")


def test_another_origin_is_refused(server):
    with pytest.raises(InvalidStatus, match="403"), websocket(server, "/room", origin="http://example.test"):
        pass
