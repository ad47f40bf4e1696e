"""The Flask, Django and FastAPI examples, unchanged."""

import hashlib
import json
import os
import re
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from tests.http.support import chunked
from tests.support import APPS, GUARD, request_bytes

LOCAL = {"Host": "localhost"}
EXAMPLES = APPS.parent.parent / "examples"
SOURCES = {"flask": "flask_notes.py", "django": "django_notes/urls.py", "fastapi": "fastapi_notes.py"}

django_only = pytest.mark.parametrize("example", ["django wsgi", "django asgi"], indirect=True)


def test_a_form(example):
    form = LOCAL | {"Content-Type": "application/x-www-form-urlencoded"}
    assert "Hello, Ada L" in example.ask("/", "POST", form, b"name=Ada+L").text


def test_an_upload_with_and_without_a_length(example):
    content = os.urandom(6 << 20)
    part = b'Content-Disposition: form-data; name="file"; filename="a.bin"\r\n\r\n' + content
    body = b"--cut\r\n%b\r\n--cut--\r\n" % part
    headers = LOCAL | {"Content-Type": "multipart/form-data; boundary=cut"}
    wanted = {"name": "a.bin", "sha256": hashlib.sha256(content).hexdigest()}
    with example.connect() as client:
        assert json.loads(client.ask("/upload", "POST", headers, body).body) == wanted
        if example.name != "django asgi":  # Django's own multipart parser insists on a length there.
            client.send(request_bytes("/upload", "POST", headers | {"Transfer-Encoding": "chunked"}))
            assert json.loads(client.send(chunked(body)).read().body) == wanted


def test_a_stream(example):
    reply = example.ask("/squares.csv", headers=LOCAL)
    assert reply.headers["Transfer-Encoding"] == "chunked"
    assert reply.text.splitlines() == [f"{n},{n * n}" for n in range(1000)]


def test_events_arrive_one_by_one_and_end_with_their_client(example):
    for _ in range(3):  # more listeners, in turn, than there are threads
        with example.connect() as client:
            events = client.send(request_bytes("/events", headers=LOCAL)).begin()
            assert [events.readline() for _ in range(3)] == [b"data: 0\n", b"\n", b"data: 1\n"]


def test_a_download(example):
    source = (EXAMPLES / SOURCES[example.name.split()[0]]).read_bytes()
    with example.connect() as client:
        reply = client.ask("/download", headers=LOCAL)
        assert (reply.body, reply.headers.get_content_disposition()) == (source, "attachment")
        if "django" not in example.name:  # It does not answer ranges.
            assert client.ask("/download", headers=LOCAL | {"Range": "bytes=10-19"}).body == source[10:20]


@django_only
def test_the_orm_from_both_kinds_of_view_with_a_chunked_body(example):
    text = os.urandom(1 << 19).hex()
    with example.connect() as client:
        client.send(request_bytes("/notes", "POST", LOCAL | {"Transfer-Encoding": "chunked"}))
        notes = json.loads(client.send(chunked(text[:9].encode(), text[9:].encode())).read().body)["notes"]
        assert notes[-1] == text
        assert json.loads(client.ask("/notes/count", headers=LOCAL).body) == {"count": len(notes)}


@django_only
def test_the_admin_with_its_login_and_its_stylesheet(example):
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def visit(path, fields=None):
        with browser.open(example.url + path, fields and urlencode(fields).encode(), GUARD) as response:
            return response.read().decode()

    def submit(path, **fields):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', visit(path))[1]
        return visit(path, fields | {"csrfmiddlewaretoken": token})

    home = submit("/admin/login/?next=/admin/", username="admin", password="open sesame")
    assert "Site administration" in home
    assert "font-family" in visit(re.search(r'href="(/static/[^"]+base\.css)"', home)[1])
    assert "was added successfully" in submit("/admin/django_notes/note/add/", text="Café")
    assert json.loads(visit("/notes"))["notes"][-1] == "Café"
