"""--compress. The front uses the same wrapper as the proxy does here."""

import queue
import zlib

import brotli
import pytest

from prefork.adapters.encoders import zstd
from prefork.http.codings import accepted
from tests.proxy.support import Backend, route
from tests.support import GUARD, request_bytes

TEXT = b"The same words, over and over. " * 100
HTML = b"Content-Type: text/html; charset=utf-8\r\n"
GZIP = {"Accept-Encoding": "gzip"}
DECODERS = {
    "gzip": lambda: zlib.decompressobj(31).decompress,
    "br": lambda: brotli.Decompressor().process,
    "zstd": lambda: zstd.ZstdDecompressor().decompress,
}


def decoded(reply):
    return DECODERS[reply.headers["Content-Encoding"]]()(reply.body)


@pytest.fixture(scope="module")
def site(launch_for_module, tmp_path_factory):
    """Its backend sends whatever is put in `says`, until it gets None."""
    says, files = queue.Queue(), tmp_path_factory.mktemp("files")
    for name, size in {"medium.txt": 100, "huge.txt": 3000}.items():
        (files / name).write_bytes(TEXT * size)

    def script(peer):
        while True:
            peer.request()
            while piece := says.get(timeout=GUARD):
                peer.send(piece)

    origin = Backend(script).listen()
    flags = ("--compress", "--static", f"/files={files}", "--workers", 1, "--bind", "127.0.0.1:0")
    server = launch_for_module("proxy", *route(origin), *flags).wait_listening()
    server.says = says
    yield server
    origin.close()


def relayed(site, lines=HTML, asking=GZIP, body=TEXT, status=200, method="GET"):
    head = b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n" % (status, lines, len(body))
    site.says.put(head if method == "HEAD" or status == 304 else head + body)
    site.says.put(None)
    return site.ask("/", method, asking)


@pytest.mark.parametrize(
    ("header", "expected"),
    {
        "": "",
        "gzip, deflate, br, zstd": "zstd br gzip",
        "GZIP,brr": "gzip",
        "x-gzip": "gzip",
        "br;q=0.5, gzip ; Q=0.8, zstd;q=0": "gzip br",
        "*;q=0.1, br;q=0.000": "zstd gzip",
        "gzip;q=0.5, identity": "",
        "gzip;q=0.5, identity;q=0": "gzip",
        "gzip;q=nan, br;q=7, zstd;q=": "",
    }.items(),
)
def test_the_clients_order_of_codings_is_kept(header, expected):
    assert accepted(header.encode(), [b"zstd", b"br", b"gzip"]) == expected.encode().split()


@pytest.mark.parametrize("coding", DECODERS)
@pytest.mark.parametrize("body", [TEXT, TEXT * 1000], ids=["whole", "in pieces"])
def test_text_is_compressed_and_no_longer_claims_to_be_the_same_bytes(site, coding, body):
    lines = HTML + b'ETag: "v1"\r\nAccept-Ranges: bytes\r\nVary: Cookie\r\n'
    reply = relayed(site, lines, {"Accept-Encoding": coding}, body)
    assert decoded(reply) == body
    assert len(reply.body) < len(body) / 10
    assert (reply.headers["ETag"], reply.headers["Accept-Ranges"]) == ('W/"v1"', None)
    assert reply.headers.get_all("Vary") == ["Cookie", "accept-encoding"]


@pytest.mark.parametrize(
    ("case", "vary"),
    [
        ({"asking": {}}, "accept-encoding"),
        ({"asking": {}, "lines": HTML + b"Vary: Origin, Accept-Encoding\r\n"}, "Origin, Accept-Encoding"),
        ({"asking": GZIP | {"Cache-Control": "no-transform"}}, "accept-encoding"),
        ({"status": 206, "lines": HTML + b"Content-Range: bytes 0-3099/9999\r\n"}, "accept-encoding"),
        ({"lines": HTML + b"Cache-Control: private, No-Transform\r\n"}, None),
        ({"lines": HTML + b"Content-Encoding: other\r\n"}, None),
        ({"lines": HTML + b"Content-Digest: sha-256=:x:\r\n"}, None),
        ({"lines": b"Content-Type: image/png\r\n"}, None),
        ({"lines": b""}, None),
        ({"body": b"short"}, None),
    ],
)
def test_what_must_not_be_compressed_keeps_its_bytes_and_tag(site, case, vary):
    reply = relayed(site, **case | {"lines": case.get("lines", HTML) + b'ETag: "v1"\r\n'})
    assert (reply.body, reply.headers["ETag"]) == (case.get("body", TEXT), '"v1"')
    assert reply.headers.get_all("Vary") == (vary and [vary])


def test_head_and_304_agree_with_get(site):
    head = relayed(site, HTML + b'ETag: W/"v1"\r\n', method="HEAD").headers
    assert (head["Content-Encoding"], head["Content-Length"], head["ETag"]) == ("gzip", None, 'W/"v1"')
    for held in ('W/"v1"', '"v1"'):
        again = relayed(site, b'ETag: "v1"\r\n', GZIP | {"If-None-Match": held}, status=304).headers
        assert (again["ETag"], again["Vary"], again["Content-Encoding"]) == (held, "accept-encoding", None)


@pytest.mark.parametrize("coding", DECODERS)
@pytest.mark.parametrize("kind", [b"text/event-stream", b"application/x-ndjson"])
def test_each_piece_of_a_stream_can_be_read_before_the_next_is_made(site, coding, kind):
    decode = DECODERS[coding]()
    site.says.put(b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nTransfer-Encoding: chunked\r\n\r\n" % kind)
    with site.connect() as client:
        client.send(request_bytes(headers={"Accept-Encoding": coding}))
        assert f"content-encoding: {coding}\r\n".encode() in [*iter(client.file.readline, b"\r\n")]
        for piece in (b"a", b"data: two\n\n", TEXT, b""):
            site.says.put(b"%x\r\n%b\r\n" % (len(piece), piece))
            assert decode(client.file.read(int(client.file.readline(), 16) + 2)[:-2]) == piece
        site.says.put(None)
        assert client.file.readline() == b"0\r\n"


def test_a_static_file_is_compressed_unless_that_would_hold_up_others(site):
    reply = site.ask("/files/medium.txt", headers=GZIP)
    assert decoded(reply) == TEXT * 100
    assert (
        site.ask("/files/medium.txt", headers=GZIP | {"If-None-Match": reply.headers["ETag"]}).status == 304
    )
    assert site.ask("/files/medium.txt", "HEAD", GZIP).headers["Content-Encoding"] == "gzip"
    assert site.ask("/files/medium.txt", headers=GZIP | {"Range": "bytes=4-999"}).body == TEXT[4:1000]
    assert site.ask("/files/huge.txt", headers=GZIP).body == TEXT * 3000
