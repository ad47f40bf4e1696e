"""Each short cut on the request path gives what the long way gives."""

import ipaddress
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote

from hypothesis import given, settings
from hypothesis import strategies as st

from prefork.adapters.messages import Query
from prefork.http import answer as answers
from prefork.http import head as heads
from prefork.http.answer import Answer, http_date
from prefork.http.errors import BadMessage, BadResponse
from prefork.http.h1 import fields
from prefork.http.h1.reader import RequestReader
from prefork.http.h1.writer import ResponseWriter, whole_response
from prefork.net.peer import TrustedProxies

PIECES = st.sampled_from([*"%\\/xuN{5c0aAfFgz+", "%C3", "%A9", "%25", "%00", "%5c", "%ff"])
NAMES = st.sampled_from(
    ["A", "a", "b%s", "Cookie", "Content-Length", "Transfer-Encoding", "Connection", "Date", "c d", ""]
)
VALUES = st.lists(
    st.sampled_from([*" \t\r\n\0\x7f\xff\xb2:1a", "chunked", "close", "upgrade"]), max_size=3
).map("".join)
PARSER = fields.FieldParser()


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (BadMessage, BadResponse):
        return "refused"


@given(st.lists(PIECES).map("".join), st.sampled_from(["utf-8", "latin-1"]))
def test_a_path_is_decoded_as_the_standard_library_would(path, encoding):
    head = RequestReader(PARSER).head(f"GET /{path} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
    assert head.path(encoding) == unquote("/" + path, encoding)


@given(st.text("ab=&;+%2"))
def test_a_query_is_split_as_the_standard_library_would(raw):
    assert Query(raw) == dict(parse_qsl(raw, keep_blank_values=True))


@settings(max_examples=1000)
@given(st.lists(st.tuples(NAMES, VALUES), max_size=4))
def test_llhttp_reads_headers_as_the_long_way_does_whatever_it_read_before(headers):
    block = "".join(f"{name}:{value}\r\n" for name, value in headers).encode("latin-1") + b"\r\n"
    if block.find(b"\r\n\r\n") in (len(block) - 4, -1):
        assert outcome(PARSER.parse, block) == outcome(fields._parse_by_line, block)


@settings(max_examples=1000)
@given(st.sampled_from([200, 204]), st.lists(st.tuples(NAMES, VALUES), max_size=3), st.booleans())
def test_a_template_gives_the_answer_that_checking_each_header_gives(status, headers, as_bytes):
    def read(answer):
        return [getattr(answer, name) for name in Answer.__slots__]

    def the_long_way():
        answer = Answer(status)
        answer._take_one_by_one([*zip(*headers, strict=True)] or [(), ()])
        return read(answer)

    if as_bytes:
        headers = [(name.encode(), value.encode("latin-1")) for name, value in headers]
    assert outcome(lambda: read(Answer(status, iter(headers)))) == outcome(the_long_way)


@given(st.sampled_from([200, 204, 304, 404]), st.none() | st.integers(0, 3), st.booleans(), st.integers(0, 3))
def test_a_whole_response_is_what_the_writer_would_send(status, declared, close, size):
    headers = [("Content-Length", str(declared))] * (declared is not None) + [("Connection", "close")] * close
    answer, body = Answer(status, [*headers, ("Date", "today")]), bytes(size)
    whole = whole_response(answer, body)
    assert bool(whole) == (status in (200, 404) and not close and declared in (None, size))
    if whole:
        assert body.join(ResponseWriter(None, answer, True, size).frame(size, last=True)) == whole


@given(st.ip_addresses(), st.ip_addresses(), st.integers(0, 32), st.booleans())
def test_masks_trust_whom_the_standard_library_would(address, base, bits, near):
    network = ipaddress.ip_network((address if near else base, bits), strict=False)
    plain = getattr(address, "ipv4_mapped", None) or address
    assert TrustedProxies([str(network)]).include(str(address)) == (plain in network)


@given(st.integers(0, 2**32))
def test_a_date_is_written_as_the_standard_library_would(seconds):
    assert http_date(seconds).decode() == formatdate(seconds, usegmt=True)


def test_no_value_of_a_header_is_remembered():
    RequestReader(PARSER).head(b"GET / HTTP/1.1\r\nHost: a\r\nUser-Agent: s3cret\r\n\r\n")
    Answer("200 s3cret", [("X-CSRF", "s3cret")])
    kept = [*heads.layouts.values(), *answers._templates.values()]
    contents = [getattr(each, name) for each in kept for name in each.__slots__]
    assert "X-CSRF" in repr(contents) and "User-Agent" in repr(contents)
    assert "s3cret" not in repr([contents, answers._STATUSES, PARSER._found])
