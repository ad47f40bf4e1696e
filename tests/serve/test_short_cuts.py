"""Each short cut on the request path gives what the long way gives."""

from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from prefork.http.head import Head
from prefork.http.response import Preamble, ResponseWriter

PIECES = st.sampled_from([*"%\\/xuN{5c0aAfFgz+", "%C3", "%A9", "%25", "%00", "%5c", "%ff"])


@given(st.lists(PIECES).map("".join), st.sampled_from(["utf-8", "latin-1"]))
def test_a_path_is_decoded_as_the_standard_library_would(path, encoding):
    head = Head(f"GET /{path} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
    assert head.path(encoding) == unquote("/" + path, encoding)


@given(st.text(st.characters(max_codepoint=255), max_size=6), st.sampled_from(["1.0", "1.1"]))
def test_a_sequel_is_the_head_that_parsing_would_give(target, version):
    first, second = (
        f"GET /{each} HTTP/{version}\r\nHost: a\r\n\r\n".encode("latin-1") for each in ("", target)
    )
    sequel = Head(first).sequel(second)
    assert (sequel is not None) == all("!" <= each <= "~" for each in target)
    if sequel:
        parsed = Head(second, sequel.fields)
        assert [getattr(sequel, name) for name in Head.__slots__] == [
            getattr(parsed, name) for name in Head.__slots__
        ]


@given(st.sampled_from([200, 204, 304, 404]), st.none() | st.integers(0, 3), st.booleans(), st.integers(0, 3))
def test_the_usual_opening_is_what_the_writer_would_send(status, declared, close, size):
    headers = [("Content-Length", str(declared))] * (declared is not None) + [("Connection", "close")] * close
    preamble = Preamble(status, headers)
    opening = preamble.usual[size]
    assert bool(opening) == (status in (200, 404) and not close and declared in (None, size))
    if opening:
        assert ResponseWriter(None, preamble, True, size).frame(size, last=True) == (opening, b"")
