"""The example, and the nginx configuration in the docs, run as they are printed."""

import json
import re
import signal
import socket
import ssl
import sys
from pathlib import Path

import pytest
import trustme
from websockets.sync.client import connect

from tests.proxy.support import Load, answerers
from tests.support import GUARD, Client, Program, need, request_bytes, until

ROOT = Path(__file__).parents[2]

APP = """
    import json

    async def app(scope, receive, send):
        if scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.accept"})
            await send({"type": "websocket.send", "text": (await receive())["text"]})
            await receive()
        elif scope["type"] == "http":
            size, more = 0, True
            while more:
                message = await receive()
                size, more = size + len(message["body"]), message["more_body"]
            seen = json.dumps([scope["client"][0], scope["scheme"], size]).encode()
            endless = scope["path"] == "/events"
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": seen, "more_body": endless})
            if endless:
                await receive()
"""


def test_the_example_serves_two_services_from_three_servers_each(launch, tmp_path):
    env = {"PREFORK_REGISTRY": str(tmp_path / "registry")}
    example = launch(ROOT / "examples/services.py", 0, command=[sys.executable], env=env)
    try:
        example.wait_log("Listening on", 7)
        for name in ("api", "web"):
            example.wait_log(rf"Backends of {name}: \S+, \S+, \S+")
        urls = set(re.findall(r"Listening on (\S+)", example.log))
        (example.url,) = (url for url in urls if not re.search(rf"Backends of.*{url[7:]}\b", example.log))
        example.host, example.port = "127.0.0.1", int(example.url.rpartition(":")[2])
        until(lambda: len(answerers(example)) == 3)
        until(lambda: len({json.loads(text)["worker"] for text in answerers(example, path="/api/time")}) == 3)
    finally:
        example.signal(signal.SIGTERM)
    assert example.wait() == 0
    assert list((tmp_path / "registry").iterdir()) == []


class Nginx(Program):
    def __init__(self, directory, upstream):
        authority = trustme.CA()
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(directory / "site.pem")
        self.tls = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        site = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/nginx.md").read_text(), re.S)[1]
        site = site.replace("127.0.0.1:8000", upstream).replace("listen 443", f"listen 127.0.0.1:{self.port}")
        site = re.sub(r"/etc/ssl/\S+\.pem", "site.pem", site)
        paths = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        main = "daemon off; pid nginx.pid; error_log stderr notice; events {}"
        (directory / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths} {site} }}")
        super().__init__([need("nginx"), "-p", directory, "-c", "nginx.conf", "-e", "stderr"], directory)

    def dial(self):
        return socket.create_connection(("127.0.0.1", self.port), GUARD, source_address=("127.0.0.2", 0))

    def connect(self):
        return Client(self.tls.wrap_socket(self.dial(), server_hostname="localhost"))


@pytest.fixture
def behind_nginx(serve, write, tmp_path):
    write("app.py", APP)
    server = serve("app:app", workers=2)
    nginx = Nginx(tmp_path, f"127.0.0.1:{server.port}")
    try:
        nginx.wait_log("start worker process ")
        yield server, nginx
    finally:
        nginx.close()


def test_the_nginx_configuration_carries_origins_uploads_streams_and_reloads(behind_nginx):
    server, nginx = behind_nginx
    with nginx.connect() as client:
        claims = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "http"}
        assert json.loads(client.ask("/", "POST", claims, bytes(3 << 20)).body) == [
            "127.0.0.2",
            "https",
            3 << 20,
        ]
        assert client.send(request_bytes("/events")).begin().read1().startswith(b'["127.0.0.2"')
    with connect("wss://localhost/", sock=nginx.dial(), ssl=nginx.tls) as websocket:
        websocket.send("hello")
        assert websocket.recv(GUARD) == "hello"
    with Load(nginx, "POST", clients=1) as load:
        assert server.reload()
        load.flow()
    assert load.failed == []
