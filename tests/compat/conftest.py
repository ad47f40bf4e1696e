"""Real packages, each through a real client. With COMPAT_PEER=1 the same tests run on gunicorn and uvicorn."""

import gzip
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import brotli
import httpx
import pytest

from tests.support import APPS, GUARD, PREFORK, Server

PEER = bool(os.environ.get("COMPAT_PEER"))
_PATH = os.pathsep.join(map(str, (Path(__file__).parent / "apps", APPS.parent.parent)))


def pytest_runtest_setup(item):
    if PEER and item.get_closest_marker("beyond_peers"):
        pytest.skip("gunicorn and uvicorn do not promise this")


class Site(Server):
    """A server with a client, `http`, that keeps cookies and connections as a browser would."""

    def wait_listening(self):
        self.port = int(self.wait_log(r"(?:Listening on|Listening at:|running on) \S+:(\d+)")[1])
        self.host, self.url = "127.0.0.1", f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=GUARD, trust_env=False)
        return self

    def stop_cleanly(self):
        self.http.close()
        assert self.stop() == 0 or PEER
        assert "Traceback" not in self.log and "ERROR" not in self.log


def _command(app, wsgi):
    if not PEER:
        return [*PREFORK, "serve", app, "--workers", "1", "--port", "0"]
    if wsgi:
        return [sys.executable, "-m", "gunicorn", app, "--bind", "127.0.0.1:0"]
    return [sys.executable, "-m", "uvicorn", app, "--port", "0"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Serve an app of apps/ until the module's tests are over. `before` is a program that runs the server."""
    started = []

    def site(app, *flags, wsgi=False, env=None, before=()):
        command = [*before, *_command(app, wsgi), *map(str, flags)]
        started.append(Site(command, tmp_path_factory.mktemp("site"), {"PYTHONPATH": _PATH, **(env or {})}))
        return started[-1].wait_listening()

    yield site
    for each in started:
        each.close()


class _Collect(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        unpack = {"gzip": gzip.decompress, "br": brotli.decompress}.get(
            self.headers["Content-Encoding"], bytes
        )
        self.server.received.append((self.path, unpack(body)))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def collector():
    """Stands in for a telemetry service. `received` has the path and the body of each POST."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Collect) as server:
        server.received, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
