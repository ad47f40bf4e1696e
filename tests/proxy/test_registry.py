"""Servers that register themselves, in a directory and in a real Consul."""

import json
import re
import shutil
import signal
import socket
import threading
import urllib.request
from collections import Counter
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import pytest

from prefork.proxy.registries import open_registry
from tests.proxy.support import Load, Peer, answerers, wait_answerers
from tests.support import Program, need, until

TOKEN = "a-token-for-this-test"
ENV = {"CONSUL_HTTP_TOKEN": TOKEN}


class Agent:
    """`consul agent -dev` on loopback, which answers only to TOKEN."""

    def __init__(self, directory):
        with ExitStack() as stack:
            socks = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            free = [each.getsockname()[1] for each in socks]
        ports = dict(zip(("http", "server", "serf_lan"), free, strict=True))
        acl = {"enabled": True, "default_policy": "deny", "tokens": {"master": TOKEN, "agent": TOKEN}}
        config = {"ports": ports | {"dns": -1, "grpc": -1, "serf_wan": -1}, "acl": acl}
        (directory / "consul.json").write_text(json.dumps(config | {"disable_update_check": True}))
        self.url = f"consul://127.0.0.1:{free[0]}"
        self._directory = directory
        self.start()

    def start(self):
        flags = [
            "-dev",
            "-bind=127.0.0.1",
            "-client=127.0.0.1",
            "-config-file=consul.json",
            "-log-level=info",
        ]
        self.program = Program([need("consul"), "agent", *flags], self._directory)
        self.program.wait_log("Synced node info")

    def stop(self):
        self.program.signal(signal.SIGKILL)
        self.program.wait()

    def call(self, path, method="GET"):
        url = f"{self.url.replace('consul:', 'http:')}/v1/{path}"
        request = urllib.request.Request(url, method=method, headers={"X-Consul-Token": TOKEN})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.loads(response.read() or "null")


@pytest.fixture
def consul(tmp_path):
    agent = Agent(tmp_path)
    yield agent
    agent.stop()


@pytest.fixture(params=["directory", "consul"])
def registry(request, tmp_path):
    return request.getfixturevalue("consul").url if request.param == "consul" else tmp_path / "registry"


@pytest.fixture
def member(serve):
    def start(registry, *flags):
        server = serve("sample:handler", "--register", "api", "--registry", registry, *flags, env=ENV)
        server.wait_log("Registered as api")
        return server

    return start


@pytest.fixture
def services(launch):
    def run(*flags, env=ENV):
        command = launch("services", "--json", *flags, env=env)
        assert command.wait() == 0
        return [(each["service"], each["address"], each["health"]) for each in json.loads(command.log)]

    return run


def pids(*servers):
    return [str(pid) for server in servers for pid in server.workers()]


def test_servers_join_reload_and_stop_under_posts_with_none_lost_or_repeated(
    proxy, member, services, registry
):
    first = member(registry)
    server = proxy("--route", "/=api", "--registry", registry, workers=2, env=ENV)
    with Load(server, "POST") as load:
        second = member(registry)
        wait_answerers(server, pids(first, second))
        assert services("--registry", registry) == sorted(
            ("api", f"127.0.0.1:{each.port}", "passing") for each in (first, second)
        )
        assert second.reload()
        assert first.stop() == 0
        load.flow()
    assert second.stop() == 0
    assert load.failed == []
    handled = Counter(re.findall(r"NOTE (\S+)", first.log + second.log))
    assert handled == Counter(name for name, _ in load.answered)
    assert first.log.index("Deregistered") < first.log.index("Stopping")
    assert "set aside" not in server.log
    assert services("--registry", registry) == []
    assert server.ask().status == 503


def test_a_killed_server_costs_no_get_and_leaves_the_directory(proxy, member, tmp_path):
    registry = tmp_path / "registry"
    doomed, other = member(registry), member(registry)
    server = proxy("--route", "/=api", "--registry", registry)
    with Load(server, "GET") as load:
        doomed.signal(signal.SIGKILL)
        doomed.close()
        server.wait_log(rf"Backends of api: 127.0.0.1:{other.port}\.")
        load.flow()
    assert load.failed == []
    assert len(list(registry.iterdir())) == 1


def test_the_default_directory_is_private_and_survives_being_cleaned(
    proxy, serve, launch, services, tmp_path
):
    env = {"TMPDIR": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    server = proxy("--route", "/=api", env=env)
    app = serve("sample:handler", "--register", "api", "--bind", "unix:app.sock", env=env)
    wait_answerers(server, pids(app))
    (entry,) = tmp_path.rglob("api@*")
    assert entry.parent.stat().st_mode & 0o777 == 0o700
    shutil.rmtree(entry.parent)
    until(lambda: list(entry.parent.glob("api@*")))
    listing = launch("services", env=env)
    assert listing.wait() == 0
    assert listing.log.split()[4:] == ["api", f"unix:{tmp_path}/app.sock", "passing", "pid", str(app.pid)]
    (tmp_path / "app.sock").unlink()
    assert services(env=env)[0][2] == "critical"
    entry.parent.chmod(0o755)
    assert "not private" in launch("services", env=env).wait_log("Error: .*")[0]


def test_a_server_that_cannot_start_is_never_registered(serve, tmp_path):
    server = serve("sample:nothing", "--register", "api", "--registry", "registry", wait=False)
    assert server.wait() == 1
    assert "Registered" not in server.log
    assert list((tmp_path / "registry").iterdir()) == []


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("proxy", "at least one route"),
        ("proxy --route /=9001", "Give a service or HOST:PORT"),
        ("proxy --route /=api --registry etcd://127.0.0.1", "a directory, or consul://"),
        ("proxy --route /=api --registry consul://secret@127.0.0.1", "CONSUL_HTTP_TOKEN"),
        ("proxy --route /=api --registry file", "is not a directory"),
        ("proxy --route /=api --registry open", "can be written by every user"),
        ("serve sample:handler --register ../api --registry registry", "Bad --register"),
        ("serve sample:handler --register api --registry registry --advertise a:b", "Bad --advertise"),
    ],
)
def test_a_mistake_stops_the_start_with_one_line(launch, write, tmp_path, command, complaint):
    write("file", "")
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    server = launch(*command.split(), "--bind", "127.0.0.1:0")
    assert server.wait() == 1
    assert re.fullmatch(rf"Error: .*{complaint}.*\n", server.log)


def test_consul_gives_addresses_and_health_and_may_restart(proxy, member, services, launch, consul):
    anywhere = member(consul.url, "--bind", "0.0.0.0:0")
    named = member(consul.url, "--advertise", "localhost")
    registered = consul.call("agent/services")
    assert sorted(each["Address"] for each in registered.values()) == ["", "localhost"]
    server = proxy("--route", "/=api", "--registry", consul.url, env=ENV)
    wait_answerers(server, pids(anywhere, named))

    consul.call(f"agent/service/maintenance/api-localhost-{named.port}?enable=true", "PUT")
    wait_answerers(server, pids(anywhere))
    assert ("api", f"localhost:{named.port}", "critical") in services("--registry", consul.url)
    refused = launch("services", "--registry", consul.url, env={"CONSUL_HTTP_TOKEN": "wrong"})
    assert refused.wait() == 1
    assert "Check CONSUL_HTTP_TOKEN" in refused.log

    with Load(server, "GET", clients=1) as load:
        consul.stop()
        server.wait_log("last known backends of api go on serving")
        assert server.reload()
        consul.start()
        wait_answerers(server, pids(anywhere, named))
    assert load.failed == []


def test_a_registry_that_hangs_errs_and_lowers_its_index_is_followed_again(proxy, backend):
    old, new = backend(), backend()
    asked, steps = [], [threading.Event() for _ in range(2)]

    def listing(peer, index, each):
        entry = {
            "Node": {"Address": "127.0.0.1"},
            "Service": {"Address": "", "Port": each.port},
            "Checks": [],
        }
        peer.answer(json.dumps([entry]).encode(), b"X-Consul-Index: %d\r\n" % index)

    def script(peer):
        asked.append(index := int(parse_qs(urlsplit(peer.request().target).query)["index"][0]))
        if len(asked) in (1, 5):
            listing(peer, 100, old)
        elif len(asked) == 2:
            steps[0].wait()
        elif len(asked) == 3:
            peer.send(b"HTTP/1.1 500 No\r\nContent-Length: 9\r\n\r\nNo leader")
        elif len(asked) == 4:
            peer.answer(b'{"not": "a list"}')
        elif len(asked) == 6:
            steps[1].wait()
            listing(peer, 7, old)
        elif index < 8:
            listing(peer, 8, new)
        else:
            peer.wait_closed()

    server = proxy("--route", "/=api", "--registry", f"consul://{backend(script).address}")
    for step, count in zip(steps, (2, 6), strict=True):
        until(lambda count=count: len(asked) == count)
        assert answerers(server) == {old.address}
        step.set()
    wait_answerers(server, [new.address])
    assert asked[:7] == [0, 100, 0, 0, 0, 100, 0]


def test_a_registry_that_never_answers_holds_up_no_master(proxy, serve, backend):
    url = f"consul://{backend(Peer.wait_closed).address}"
    app = serve("sample:handler", "--register", "api", "--registry", url)
    assert app.reload()
    app.signal(signal.SIGTERM)
    assert proxy("--route", "/=api", "--registry", url).ask().status == 503
    assert app.wait() == 0


def test_an_entry_that_consul_gives_with_fields_left_out_is_skipped(backend):
    entries = [
        {"Node": {"Address": "10.0.0.1"}, "Service": {}},
        {"Node": {}, "Service": {"Port": 1}},
        {"Node": {"Address": "10.0.0.1"}, "Service": {"SocketPath": "/run/a.sock"}, "Checks": None},
        {"Node": {"Address": "10.0.0.1"}, "Service": {"Port": 2}},
    ]

    def agent(peer):
        peer.request()
        peer.answer(json.dumps(entries).encode())

    assert next(open_registry(f"consul://{backend(agent).address}").watch("api")) == ["10.0.0.1:2"]
