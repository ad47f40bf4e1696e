"""Real clients, over TLS."""

import hashlib
import random
import subprocess

import pytest

from tests.jobs.browser import start_browser
from tests.support import GUARD, need

CONTENT = random.Random(2).randbytes(5_000_000)
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    (path := tmp_path_factory.mktemp("files") / "large").write_bytes(CONTENT)
    return path


@pytest.fixture(scope="module")
def server(serve_for_module, secure, large):
    return secure(
        serve_for_module, "flowing:app", "--static", f"/files={large.parent}", "--log-level", "debug"
    )


@pytest.fixture(autouse=True)
def no_limit_is_tripped(server):
    yield
    assert "Closing the HTTP/2 connection" not in server.log


def run(program, *arguments):
    return subprocess.run(
        [need(program), *map(str, arguments)], capture_output=True, timeout=GUARD, check=True
    ).stdout


def test_curl(server, large):
    curl = ("curl", "-sS", "--noproxy", "*", "--cacert", server.authority)
    assert run(*curl, "-w", " %{http_version}", f"{server.url}/bytes?size=2") == b"xx 2"
    assert run(*curl, "-w", " %{http_version}", "--http1.1", f"{server.url}/bytes?size=2") == b"xx 1.1"
    assert run(*curl, "--data-binary", f"@{large}", f"{server.url}/echo") == CONTENT
    assert run(*curl, f"{server.url}/files/large") == CONTENT


@pytest.mark.parametrize(("limit", "path", "status"), [("1M", "/echo", b"413"), ("1G", "/page", b"200")])
def test_curl_gets_an_answer_that_comes_before_the_end_of_its_upload(
    serve, secure, large, limit, path, status
):
    server = secure(serve, "flowing:app", "--max-body", limit)
    curl = ("curl", "-sS", "--noproxy", "*", "--cacert", server.authority, "-w", "%{http_code}")
    assert run(*curl, "--data-binary", f"@{large}", server.url + path).endswith(status)


def test_curl_with_prior_knowledge_through_the_proxy(serve, launch):
    backend = serve("sample:wsgi")
    proxy = launch("proxy", "--h2c", "--bind", "127.0.0.1:0", "--route", f"/=127.0.0.1:{backend.port}")
    curl = ("curl", "-sS", "--noproxy", "*", "--http2-prior-knowledge", "-w", " %{http_version}")
    assert run(*curl, "-d", "hello", f"{proxy.wait_listening().url}/echo") == b"hello 2"


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-w 10 -W 12",
        "--padding 255 --continuation",
        "-c 0",
        "--no-content-length --trailer a:b",
        "--expect-continue",
    ],
)
def test_nghttp(server, large, flags):
    assert run("nghttp", *flags.split(), "-d", large, f"{server.url}/echo") == CONTENT


@pytest.mark.parametrize(
    ("count", "flags", "path"),
    [
        (3000, "-c 1 -m 1000", "/"),
        (2000, "-c 8 -m 20 -w 8", "/bytes?size=1000"),
        (10, "-c 1 -m 10", "/files/large"),
    ],
)
def test_h2load(server, count, flags, path):
    report = run("h2load", "-n", count, *flags.split(), server.url + path).decode()
    assert "Application protocol: h2" in report
    assert f"{count} succeeded, 0 failed" in report and f"{count} 2xx" in report, report


@pytest.fixture(scope="module")
def page(server):
    with start_browser("chromium", "--ignore-certificate-errors") as driver:
        driver.get(f"{server.url}/page")
        yield lambda function, *arguments: driver.execute_script(
            f"return ({function})(...arguments)", *arguments
        )


def test_chromium_holds_many_event_streams_and_still_fetches(server, page):
    script = """async () => {
        const sources = Array.from({length: 20}, (_, n) => new EventSource(`/events?${n}`));
        await Promise.all(sources.map(each => new Promise(resolve => each.onmessage = resolve)));
        const file = await (await fetch("/files/large")).blob();
        const digest = await (await fetch("/digest", {method: "POST", body: file})).text();
        sources.forEach(each => each.close());
        return [performance.getEntriesByType("navigation")[0].nextHopProtocol, digest];
    }"""
    assert page(script) == ["h2", DIGEST]
    server.wait_log("NOTE disconnected", 20)


def test_chromium_may_ask_for_much_and_change_its_mind(page):
    script = """async () => {
        for (let round = 0; round < 3; round++) {
            const control = new AbortController();
            const options = {signal: control.signal};
            await Promise.all(Array.from({length: 100}, (_, n) => fetch(`/events?${round}-${n}`, options)));
            control.abort();
        }
        const replies = await Promise.all(Array.from({length: 400}, (_, n) => fetch(`/bytes?size=${n}`)));
        return Promise.all(replies.map(async each => (await each.text()).length));
    }"""
    assert page(script) == [*range(400)]


def test_chromium_gets_an_answer_that_comes_before_the_end_of_its_upload(page):
    script = """async () => (await fetch("/page", {method: "POST", body: new Blob([new Uint8Array(9e6)])})).text()"""
    assert "flowing" in page(script)


def test_chromium_opens_a_websocket_on_the_same_connection(page):
    script = """() => new Promise(resolve => {
        const socket = new WebSocket(`wss://${location.host}/`, "chat"), heard = [];
        socket.onopen = () => ["version", "x".repeat(500000), "bye"].forEach(each => socket.send(each));
        socket.onmessage = event => heard.push(event.data.length > 9 ? event.data.length : event.data);
        socket.onclose = event => resolve([socket.protocol, ...heard, event.code, event.wasClean]);
    })"""
    assert page(script) == ["chat", "2", 500000, 4000, True]
