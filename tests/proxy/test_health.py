"""Backends that answer but are not well, https:// backends, and what the log and the metrics say of each."""

import json
import ssl
import urllib.request

import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from tests.proxy.support import answerers, route, saying, tell_address, wait_answerers
from tests.support import until


def moody(backend, **statuses):
    """It gives `statuses[path without its slash]`, or else `statuses["rest"]`, which a test may change."""

    def script(peer):
        while True:
            status = statuses.get(peer.request().target[1:], statuses.get("rest", 200))
            address = peer.backend.address.encode()
            peer.send(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(address), address))

    made = backend(script)
    made.statuses = statuses
    return made


@pytest.mark.parametrize(("status", "flags"), [(502, ()), (503, ("--balance", "round-robin")), (504, ())])
def test_one_that_keeps_refusing_is_set_aside_and_its_trials_cost_no_client(proxy, backend, status, flags):
    ill, well = moody(backend, rest=status), backend()
    server = proxy(*route(ill, well), *flags)
    assert sum(server.ask().status == status for _ in range(40)) == 5
    server.wait_log(f"{ill.address} is set aside: It keeps answering {status}")

    def has_had_a_trial():
        assert server.ask().status == 200
        return len(ill.requests) > 5

    until(has_had_a_trial, "a trial")
    ill.statuses["rest"] = 200
    wait_answerers(server, [ill.address, well.address])


@pytest.mark.parametrize("statuses", [(503, 503), (500, 200), (503,)])
def test_none_is_set_aside_if_all_refuse_or_for_another_status(proxy, backend, statuses):
    backends = [moody(backend, rest=status) for status in statuses]
    server = proxy(*route(*backends), "--balance", "round-robin")
    assert len(answerers(server, 30)) == len(backends)
    assert {len(each.requests) for each in backends} == {30 // len(backends)}


def test_only_its_health_check_decides_when_a_backend_is_fit(proxy, backend):
    first, second = moody(backend, up=500), moody(backend, up=204)
    flag, listed = route(first, second, prefix="test/")
    server = proxy(flag, f"{listed} health=/up health_interval=200ms")
    server.wait_log(f"{first.address} is set aside: Its health check failed. It answered 500")
    wait_answerers(server, [second.address])
    assert first.requests[0].headers["Host"] == "test"
    first.statuses["up"], second.statuses["up"] = 200, 404
    server.wait_log(f"{second.address} is set aside")
    assert answerers(server) == {first.address}


def over_tls(certificate, script=tell_address):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)

    def secured(peer):
        peer.file.close()
        with context.wrap_socket(peer.sock, server_side=True) as sock:
            inner = type(peer)(peer.backend, sock)
            with inner.file:
                script(inner)

    return secured


@pytest.fixture
def authority(tmp_path):
    (made := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    return made


def test_an_https_backend_carries_large_bodies_on_one_connection(proxy, backend, authority):
    def echo(peer):
        while True:
            peer.answer(peer.request().body)

    origin = backend(over_tls(authority.issue_cert("localhost"), echo))
    server = proxy("--route", f"/=https://localhost:{origin.port}", env={"SSL_CERT_FILE": "ca.pem"})
    for body in (bytes(range(256)) * 30_000, b"small"):
        assert server.ask("/", "PUT", body=body).body == body
    assert origin.accepted == 1


def test_an_https_backend_that_cannot_prove_its_name_gets_no_request(proxy, backend, authority):
    right = backend(over_tls(authority.issue_cert("api.internal")))
    misnamed = backend(over_tls(authority.issue_cert("other.internal")))
    stranger = backend(over_tls(trustme.CA().issue_cert("api.internal")))
    plain = backend(lambda peer: peer.answer(b"not TLS"))
    wrong = ",".join(f"https://{each.address}" for each in (misnamed, stranger, plain))
    options = "ca=ca.pem server_name=api.internal"
    server = proxy(
        "--route", f"/={wrong},https://{right.address} {options}", "--route", f"/bad={wrong} {options}"
    )
    assert {server.ask("/", "POST", body=b"x").text for _ in range(8)} == {right.address}
    assert server.ask("/bad").status == 502
    assert misnamed.requests == stranger.requests == []
    server.wait_log(f"{misnamed.address} is set aside: Its certificate is not trusted: Hostname mismatch")


def test_a_ca_that_cannot_be_read_stops_the_start(launch):
    server = launch("proxy", "--bind", "127.0.0.1:0", "--route", "/=https://localhost:1 ca=none.pem")
    server.wait_log("Cannot use none.pem as a route's ca: No such file")
    assert server.wait() != 0


def test_the_access_log_names_the_backend_that_had_the_request_last(proxy, backend):
    dead, well, broken = backend(listening=False), backend(), backend(saying(b"nonsense"))
    flags = (*route(dead, well, prefix="/a"), *route(broken, prefix="/b"))
    server = proxy(*flags, "--access-log", "--log-format", "json", "--balance", "round-robin")
    for path, expected in {"/a": well.address, "/b": broken.address, "/c": None}.items():
        server.ask(path)
        assert json.loads(server.wait_log(f'.*"path": ?"{path}".*')[0])["backend"] == expected


def test_each_backend_is_counted_across_workers_and_reloads(proxy, backend):
    dead, well = backend(listening=False), moody(backend, gone=404)
    server = proxy(*route(dead, well), "--admin", "127.0.0.1:0", "--balance", "round-robin", workers=2)
    admin = server.wait_log(r"The admin address is (\S+)")[1]

    def samples(address):
        with urllib.request.urlopen(f"{admin}/metrics") as reply:
            families = text_string_to_metric_families(reply.read().decode())
        ours = (
            each for family in families for each in family.samples if each.labels.get("backend") == address
        )
        return {
            each.labels.get("status", each.name.removeprefix("prefork_backend_")): each.value for each in ours
        }

    for path in ("/", "/", "/gone"):
        server.ask(path)
    assert samples(dead.address)["up"] == 0
    assert samples(dead.address)["failures_total"] >= 1
    assert server.reload()
    server.ask()
    counted = samples(well.address)
    assert (counted["200"], counted["404"], counted["up"], counted["failures_total"]) == (3, 1, 1, 0)
    assert counted["wait_seconds_total"] > 0
