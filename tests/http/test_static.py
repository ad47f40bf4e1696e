"""--static."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.http.support import open_files, websocket
from tests.support import GUARD, request_bytes, until

SMALL, LARGE = os.urandom(1000), os.urandom(3_000_000)
DATE, EARLIER = "Sun, 09 Sep 2001 01:46:40 GMT", "Sun, 09 Sep 2001 01:46:39 GMT"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    base = tmp_path_factory.mktemp("site")
    files = {
        "small.bin": SMALL,
        "large.bin": LARGE,
        "empty": b"",
        "index.html": b"home",
        "a.css": b"",
        "a.js": b"",
    }
    files |= {"docs/index.html": b"docs", "bare/a.txt": b"a", "café 1.txt": b"coffee", "a.tar.gz": b""}
    files |= dict.fromkeys(
        [".env", ".git/config", "docs/.hidden", "../secret", "../public-not/secret"], b"SECRET"
    )
    for name, content in files.items():
        (path := base / "public" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (1e9, 1e9))
    root = base / "public"
    links = {
        "out": "../secret",
        "up": "..",
        "env": ".env",
        "git": ".git",
        "loop": "loop",
        "twin": "../public-not",
    }
    for name, target in (links | {"latest": "docs", "alias": root / "small.bin"}).items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    return root


@pytest.fixture(scope="module", params=["wsgi", "asgi"])
def server(request, serve_for_module, root):
    return serve_for_module(f"sample:{request.param}", "--static", f"/static={root}")


@pytest.mark.parametrize(
    "path, content",
    [("small.bin?v=2", SMALL), ("large.bin", LARGE), ("empty", b""), ("", b"home"), ("docs/", b"docs"),
     ("caf%C3%A9%201.txt", b"coffee"), ("alias", SMALL), ("latest/", b"docs")],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_file_is_served_by_get_and_described_by_head(server, path, content):
    with server.connect() as client:
        for _ in range(2):
            assert client.ask(f"/static/{path}", "HEAD").headers["Content-Length"] == str(len(content))
            assert client.ask(f"/static/{path}").body == content


@pytest.mark.parametrize(
    "name, kind",
    [("a.css", "text/css; charset=utf-8"), ("a.js", "text/javascript; charset=utf-8"),
     ("a.tar.gz", "application/gzip"), ("empty", "application/octet-stream")],
)  # fmt: skip
def test_the_type_follows_the_name(server, name, kind):
    reply = server.ask(f"/static/{name}")
    assert (reply.headers["Content-Type"], reply.headers["Content-Encoding"]) == (kind, None)


@pytest.mark.parametrize("path, there", [("/static", "/static/"), ("/static/docs?a=1", "/static/docs/?a=1")])
def test_a_directory_gains_its_slash(server, path, there):
    reply = server.ask(path)
    assert (reply.status, reply.headers["Location"]) == (301, there)


def test_nothing_hidden_outside_or_unusual_is_served(server, root):
    paths = ["missing", "bare", "bare/", "small.bin/", "pipe", "loop", "small.bin%00", "%ff"]
    paths += [".env", "%2eenv", ".git/config", "docs/.hidden", "docs%2f.hidden", "env", "git/config"]
    paths += ["../secret", "%2e%2e/secret", "..%2fsecret", "docs/../../secret", "docs%2f..%2f..%2fsecret"]
    paths += ["%252e%252e/secret", "..%5csecret", "out", "up/secret", "twin/secret"]
    paths += [f"{root.parent}/secret", f"{root.parent}/secret".replace("/", "%2f"), "x" * 5000]
    with server.connect() as client:
        assert {path: client.ask(f"/static/{path}").status for path in paths} == dict.fromkeys(paths, 404)


_NAMES = ["..", ".", "", "%2e%2e", "docs", "up", "git", "out", "latest", "secret", ".env", "config"]


@given(st.lists(st.tuples(st.sampled_from(["/", "%2f"]), st.sampled_from(_NAMES)).map("".join), max_size=5))
def test_no_path_reaches_a_secret(server, pieces):
    reply = server.ask("/static" + "".join(pieces))
    assert reply.status in (200, 301, 404) and b"SECRET" not in reply.body


def test_other_paths_reach_the_app_and_other_methods_are_refused(server):
    assert server.ask("/staticky?id=app").text.endswith("app")
    reply = server.ask("/static/small.bin", "POST", body=b"x")
    assert (reply.status, reply.headers["Allow"]) == (405, "GET, HEAD")


@pytest.mark.parametrize(
    "headers, status",
    [
        ({"If-None-Match": "TAG"}, 304),
        ({"If-None-Match": '"other", W/TAG'}, 304),
        ({"If-None-Match": "*"}, 304),
        ({"If-None-Match": '"other"', "If-Modified-Since": DATE}, 200),
        ({"If-Modified-Since": DATE}, 304),
        ({"If-Modified-Since": EARLIER}, 200),
        ({"If-Modified-Since": "yesterday"}, 200),
        ({"If-Match": "TAG"}, 200),
        ({"If-Match": "W/TAG"}, 412),
        ({"If-Unmodified-Since": EARLIER}, 412),
        ({"Range": "bytes=0-1", "If-Range": "TAG"}, 206),
        ({"Range": "bytes=0-1", "If-Range": DATE}, 206),
        ({"Range": "bytes=0-1", "If-Range": '"other"'}, 200),
        ({"Range": "bytes=1000-"}, 416),
        ({"Range": "bytes=-0"}, 416),
        ({"Range": "bytes=5-1"}, 200),
        ({"Range": "bytes=0-1,5-6"}, 200),
        ({"Range": "bytes=0-" + "9" * 5000}, 200),
    ],
)
def test_conditions(server, headers, status):
    with server.connect() as client:
        first = client.ask("/static/small.bin")
        assert first.headers["Last-Modified"] == DATE
        headers = {name: value.replace("TAG", first.headers["ETag"]) for name, value in headers.items()}
        assert client.ask("/static/small.bin", headers=headers).status == status
        assert client.ask("/static/small.bin").body == SMALL


@pytest.mark.parametrize(
    "wanted, first, last",
    [("0-0", 0, 0), ("10-99", 10, 99), ("5-", 5, 2_999_999), ("-7", 2_999_993, 2_999_999),
     ("100-200000", 100, 200_000), ("2999990-9999999", 2_999_990, 2_999_999), ("-9999999", 0, 2_999_999)],
)  # fmt: skip
def test_a_range_is_those_bytes(server, wanted, first, last):
    reply = server.ask("/static/large.bin", headers={"Range": f"bytes={wanted}"})
    assert (reply.status, reply.headers["Content-Range"]) == (206, f"bytes {first}-{last}/3000000")
    assert reply.body == LARGE[first : last + 1]


def test_a_change_shows_at_once(server, root):
    path = root / "changing"
    with server.connect() as client:
        for number in range(50):
            path.write_text(f"{number:02}")
            assert client.ask("/static/changing").text == f"{number:02}"
        path.unlink()
        path.symlink_to("../secret")
        assert client.ask("/static/changing").status == 404
    path.unlink()


def test_abandoned_downloads_leave_no_file_open(server):
    for _ in range(20):
        with server.connect() as client:
            client.send(request_bytes("/static/large.bin") * 10).begin()
    until(lambda: not any("large.bin" in path for path in open_files(server)), "the files to be closed")


def test_a_directory_at_the_root_leaves_the_rest_to_the_app(serve, root):
    server = serve("sample:handler", "--static", f"/={root}", "--static", f"/manual={root}/docs")
    assert [server.ask(path).text for path in ("/", "/manual/")] == ["home", "docs"]
    assert server.ask("/echo", "POST", body=b"posted").text == "posted"
    for path in ("/.env", "//docs", "/missing"):
        assert server.ask(path + "?id=app").text.endswith(" app")


def test_an_index_page_does_not_hide_a_websocket(serve, root):
    with websocket(serve("sockets:app", "--static", f"/={root}")) as socket:
        socket.send("through")
        assert socket.recv(GUARD) == "through"


def test_a_missing_directory_stops_the_start(serve):
    server = serve("sample:wsgi", "--static", "/static=nowhere", wait=False)
    assert server.wait() == 1
    assert "nowhere is not a directory" in server.log and "Traceback" not in server.log


def test_a_compressed_sibling_is_sent_to_those_who_take_it_unless_it_is_stale(serve, write, tmp_path):
    for name in ("a.js", "a.js.gz", "a.js.br", "a.js.zst", "b.bin", "b.bin.gz", "c.js"):
        write(f"site/{name}", name)
    write("secret", "SECRET")
    (tmp_path / "site/c.js.gz").symlink_to("../secret")
    os.utime(tmp_path / "site/a.js.zst", (1, 1))
    server = serve("sample:wsgi", "--static", "/=site")

    def ask(codings, path="/a.js", **more):
        return server.ask(path, headers={"Accept-Encoding": codings, **more})

    replies = [ask(each) for each in ("zstd", "gzip, br;q=0.5", "gzip, br")]
    assert [(each.text, each.headers["Content-Encoding"]) for each in replies] == [
        ("a.js", None),
        ("a.js.gz", "gzip"),
        ("a.js.br", "br"),
    ]
    assert len({each.headers["ETag"] for each in replies}) == 3
    assert {(each.headers["Vary"], each.headers.get_content_type()) for each in replies} == {
        ("accept-encoding", "text/javascript")
    }
    again = ask("br", **{"If-None-Match": replies[2].headers["ETag"]})
    assert (again.status, again.headers["Vary"]) == (304, "accept-encoding")
    assert ask("br", Range="bytes=2-").text == "js"
    assert [ask("gzip", path).text for path in ("/b.bin", "/c.js")] == ["b.bin", "c.js"]


@pytest.mark.parametrize(
    ("flags", "usual"),
    [((), "no-cache"), (("--static-max-age", "1h"), "max-age=3600")],
    ids=["default", "1h"],
)
def test_only_a_file_that_cannot_change_is_cached_for_ever(serve, write, flags, usual):
    for_ever = "max-age=31536000, immutable"
    expected = dict.fromkeys(["app.css", "app.20270104.js", "me.3fa85f64.png"], usual)
    expected |= dict.fromkeys(
        ["app.55e7cbb9ba48.css", "main.1f2e3d4c.chunk.js", "assets/a-Bx_9.png"], for_ever
    )
    for name in expected:
        write(f"site/{name}", "")
    server = serve("sample:wsgi", "--static", "/=site", "--static-immutable", "/assets/*", *flags)
    for asking in ({}, {"If-None-Match": "*"}):
        assert {
            name: server.ask(f"/{name}", headers=asking).headers["Cache-Control"] for name in expected
        } == expected
