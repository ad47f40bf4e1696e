"""The log and the access log."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.http.support import INTERFACES

FORGERY = "x\r\n2030-01-01 00:00:00.000 INFO    [master] forged\x1b[2J\u2028\x85"


@pytest.mark.parametrize("interface", INTERFACES)
def test_the_access_log_has_a_line_for_each_outcome(serve, interface):
    server = serve(f"sample:{interface}", "--access-log", "--log-level", "info")
    server.ask("/bytes?size=12", headers={"X-Forwarded-For": "203.0.113.9"})
    server.ask("/stream?count=3&size=5")
    server.ask("/raise")
    with server.connect() as client:
        client.send(b"nonsense\r\n\r\n").read()
    server.stop()
    assert re.findall(r"(?m)^\S+ \S+ INFO +\[worker 1\] (.*) \d+\.\d\dms$", server.log) == [
        '203.0.113.9 "GET /bytes?size=12 HTTP/1.1" 200 12',
        '127.0.0.1 "GET /stream?count=3&size=5 HTTP/1.1" 200 15',
        '127.0.0.1 "GET /raise HTTP/1.1" 500 22',
        '127.0.0.1 "-" 400 0',
    ]


def test_there_is_no_access_log_unless_asked(serve):
    server = serve("sample:wsgi")
    server.ask("/unlogged")
    assert server.stop() == 0 and "unlogged" not in server.log


def test_in_json_every_line_is_a_record(serve):
    server = serve("mirror:chatty", "--access-log", "--log-format", "json", wait=False)
    server.host, server.port = "127.0.0.1", int(server.wait_log(r"Listening on \S+:(\d+)")[1])
    server.url = "http://"
    server.ask(path := f"/?raise=1&say={quote(FORGERY)}")
    server.stop()
    records = {(each := json.loads(line))["logger"]: each for line in server.log.splitlines()}
    wanted = {
        "client": "127.0.0.1",
        "method": "GET",
        "path": path,
        "status": 500,
        "worker": 1,
        "level": "info",
    }
    assert (
        records["prefork.access"].items() >= wanted.items() and records["prefork.access"]["duration_ms"] > 0
    )
    assert (records["shop"]["message"], records["shop"]["level"]) == (FORGERY, "warning")


def test_a_client_cannot_forge_a_line_or_a_field(serve):
    server = serve("mirror:chatty", "--access-log")
    server.ask(f'/"_200_0?raise=1&say={quote(FORGERY)}', headers={"X-Forwarded-For": '1.2.3.4 "GET'})
    server.stop()
    assert "forged" in server.log
    assert not re.search("(?m)^2030|[\r\x1b\u2028\x85]", server.log)
    assert '127.0.0.1 "GET /%22_200_0?' in server.log


def test_long_lines_of_several_workers_and_threads_never_interleave(serve):
    server = serve("mirror:chatty", "--threads", 3, "--access-log", workers=3)
    with ThreadPoolExecutor(9) as pool:
        list(
            pool.map(
                lambda letter: server.ask(f"/{letter * 20_000}?say={letter}&times=70000"), "abcdefghi" * 8
            )
        )
    server.stop()
    lines = [line.partition("] ")[2] for line in server.log.splitlines() if "[worker" in line]
    said = [line for line in lines if len(line) == 70_000 and len(set(line)) == 1]
    asked = [line for line in lines if re.fullmatch(r'\S+ "GET /[a-i]{20000}\?\S+ \S+" 200 4 \S+', line)]
    assert (len(said), len(asked)) == (72, 72)


def test_an_app_can_take_the_access_log_over(serve, write):
    write(
        "configured.py",
        """
        import logging.config
        from sample import wsgi

        logging.config.dictConfig({
            "version": 1,
            "formatters": {"own": {"format": "OWN %(fields)s"}},
            "handlers": {"own": {"class": "logging.StreamHandler", "formatter": "own"}},
            "loggers": {"prefork.access": {"handlers": ["own"], "propagate": False}},
        })
        """,
    )
    server = serve("configured:wsgi", "--access-log")
    server.ask("/raise")
    server.wait_log("OWN .*'status': 500")
    server.wait_log("a secret of the app")  # dictConfig has not silenced the server's own log.


@pytest.mark.parametrize("interface", INTERFACES)
def test_headers_of_either_side_can_be_added_to_each_record(serve, interface):
    names = ["User-Agent", "x-id", "request:X-Id", "response:x-id", "Path"]
    flags = [part for name in names for part in ("--access-log-field", name)]
    server = serve(f"sample:{interface}", *flags)
    server.ask("/header?name=X-Id&value=out", headers={"X-Id": "in", "User-Agent": 'a" x-id="b', "Path": "p"})
    server.ask("/header?name=X-Id&value=out")
    with server.connect() as client:
        client.send(b"nonsense\r\n\r\n").read()
    server.stop()
    assert re.findall(r"\dms (.*)", server.log) == [
        r'user-agent="a\" x-id=\"b" x-id="in" request:x-id="in" response:x-id="out" header:path="p"',
        'user-agent=- x-id="out" request:x-id=- response:x-id="out" header:path=-',
        "user-agent=- x-id=- request:x-id=- response:x-id=- header:path=-",
    ]


def test_in_json_an_added_header_is_a_key_and_a_repeated_one_is_joined(serve):
    flags = ("--log-format", "json", "--access-log-field", "x-id,status,referer")
    server = serve("sample:wsgi", "--access-log", *flags, wait=False)
    server.url, server.host, server.port = "", "127.0.0.1", int(server.wait_log(r"Listening on \S+:(\d+)")[1])
    server.ask(headers={"X-Id": "one", "x-id": "two", "Status": "200 forged"})
    record = json.loads(server.wait_log(r".*prefork\.access.*\n")[0])
    wanted = {"x-id": "one, two", "status": 200, "header:status": "200 forged", "referer": None}
    assert {key: record[key] for key in wanted} == wanted
