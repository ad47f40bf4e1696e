"""Several certificates, their renewal, and those of clients."""

import datetime
import json
import os
import signal
import ssl
import tempfile
from pathlib import Path

import psutil
import pytest
import trustme

from prefork.net.tls import distinguished_name
from tests.front.support import AUTHORITY, TRUSTING, connect, issue, name_served, titled, trusting
from tests.support import is_gone, until

RENEWED, REFUSED = "the new ones are in use", "the old ones stay in use"


def test_the_name_that_the_client_asks_for_chooses_the_certificate(serve, tmp_path):
    flags = []
    for index, name in enumerate(["first.test", "*.wild.test", "exact.wild.test"]):
        AUTHORITY.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{index}.pem")
        flags += ["--certfile", f"{index}.pem"]
    server, lenient = serve("sample:wsgi", *flags), trusting()
    lenient.check_hostname = False
    expected = {
        "first.test": "first.test",
        "A.Wild.Test": "*.wild.test",
        "exact.wild.test": "exact.wild.test",
        "too.deep.wild.test": "first.test",
        None: "first.test",
    }
    assert {name: name_served(server, lenient, name) for name in expected} == expected


def test_rsa_and_ecdsa_certificates_for_one_name_are_both_served(serve, tmp_path):
    for kind in trustme.KeyType:
        leaf = AUTHORITY.issue_cert("127.0.0.1", "a.test", key_type=kind)
        leaf.private_key_and_cert_chain_pem.write_to_path(tmp_path / kind.name)
    server = serve("sample:wsgi", "--certfile", "ECDSA", "--certfile", "RSA")
    for kind in ("RSA", "ECDSA"):
        context = trusting()
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(f"ECDHE-{kind}-AES128-GCM-SHA256")
        with connect(server, context) as client:
            assert client.ask().status == 200


def test_a_renewal_needs_no_command_and_keeps_connections_and_sessions(secure, tmp_path):
    server = secure("sample:wsgi")
    with connect(server) as client:
        worker = client.ask().text
        issue(tmp_path, "renewed.test")
        server.wait_log(RENEWED)
        until(lambda: name_served(server) == "renewed.test")
        assert client.ask().text == worker
        with connect(server, session=client.sock.session) as again:
            assert again.sock.session_reused


def test_wrong_files_change_nothing_even_for_a_front_that_starts_later(secure, tmp_path):
    server, certificate = secure("sample:wsgi"), tmp_path / "cert.pem"
    last_year = datetime.datetime.now() - datetime.timedelta(days=365)
    mistakes = {
        "expected a PEM": lambda: certificate.write_bytes(certificate.read_bytes()[:300]),
        "not this certificate's": lambda: (
            AUTHORITY.issue_cert("b").cert_chain_pems[0].write_to_path(certificate)
        ),
        "has expired": lambda: issue(tmp_path, "old.test", not_after=last_year),
        "Cannot read": certificate.unlink,
    }
    for words, make in mistakes.items():
        make()
        server.wait_log(f"{REFUSED}.*{words}")
        assert name_served(server) == "localhost"
    os.kill(front := titled(server, "front")[0], signal.SIGKILL)
    until(lambda: is_gone(front))
    assert name_served(server) == "localhost"


def test_a_certificate_that_comes_early_is_taken_up_once_it_is_valid(secure, tmp_path):
    server = secure("sample:wsgi")
    issue(
        tmp_path, "early.test", not_before=datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=3)
    )
    until(lambda: name_served(server) == "early.test")
    assert server.log.count(REFUSED) <= 1


def test_a_reload_does_not_put_an_expired_certificate_in_the_place_of_a_good_one(secure, tmp_path):
    server = secure("sample:wsgi")
    issue(tmp_path, "old.test", not_after=datetime.datetime(2020, 1, 1))
    assert not server.reload() and "has expired" in server.log
    assert name_served(server) == "localhost"


def test_a_certificate_that_has_expired_in_use_holds_up_no_reload(secure, tmp_path):
    issue(tmp_path, not_after=datetime.datetime(2020, 1, 1))
    server = secure("sample:wsgi")
    (tmp_path / "cert.pem").touch()
    assert server.reload()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_a_key_that_only_root_can_read_is_renewed(serve, tmp_path):
    issue(tmp_path)
    (tmp_path / "key.pem").chmod(0o600)
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        Path(public, "app.py").write_text("import os\ndef app(request): return str(os.getuid())")
        files = ("--certfile", tmp_path / "cert.pem", "--keyfile", tmp_path / "key.pem")
        server = serve("app:app", "--user", "nobody", "--compress", *files, cwd=public)
        issue(tmp_path, "renewed.test")
        until(lambda: name_served(server) == "renewed.test")
        with connect(server) as client:
            assert int(client.ask().text) == psutil.Process(*titled(server, "front")).uids().real != 0


def client_of(authority, tmp_path):
    leaf, context = (
        authority.issue_cert("ann@example.test", common_name="Ann, Ö", organization_name="Acme"),
        trusting(),
    )
    leaf.configure_cert(context)
    return context, leaf.cert_chain_pems[0].bytes().decode()


def answer(server, context, **options):
    with connect(server, context, **options) as client:
        return json.loads(client.ask().text)


@pytest.fixture
def staff(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "staff.pem")
    return authority


def test_a_client_certificate_is_required_and_reaches_wsgi(secure, staff, tmp_path):
    server, (ann, pem) = secure("whoami:wsgi", "--client-ca", "staff.pem"), client_of(staff, tmp_path)
    environ = answer(server, ann)
    assert (environ["SSL_CLIENT_VERIFY"], environ["SSL_CLIENT_CERT"]) == ("SUCCESS", pem)
    assert environ["SSL_CLIENT_S_DN"].encode("latin-1").decode().startswith("CN=Ann\\, Ö,OU=")
    for stranger in (TRUSTING, client_of(AUTHORITY, tmp_path)[0]):
        with pytest.raises(OSError):
            answer(server, stranger)


def test_an_optional_one_reaches_asgi_and_handlers(secure, staff, tmp_path):
    flags, (ann, pem) = ("--client-ca", "staff.pem", "--client-cert", "optional"), client_of(staff, tmp_path)
    server = secure("whoami:asgi", *flags)
    shown, anonymous = (answer(server, each)["extensions"]["tls"] for each in (ann, TRUSTING))
    assert (shown["client_cert_chain"], shown["tls_version"]) == ([pem], 0x0304)
    assert shown["cipher_suite"] in (0x1301, 0x1302, 0x1303)
    assert (anonymous["client_cert_chain"], anonymous["client_cert_name"]) == ([], None)
    assert answer(secure("whoami:handler", *flags), ann) == {"subject": shown["client_cert_name"]}


def test_a_session_keeps_its_certificate_but_does_not_outlive_its_authority(secure, staff, tmp_path):
    server, (ann, pem) = secure("whoami:wsgi", "--client-ca", "staff.pem"), client_of(staff, tmp_path)
    with connect(server, ann) as client:
        client.ask()
        session = client.sock.session
    with connect(server, ann, session=session) as client:
        assert client.sock.session_reused and json.loads(client.ask().text)["SSL_CLIENT_CERT"] == pem
    successor = trustme.CA()
    successor.cert_pem.write_to_path(tmp_path / "staff.pem")
    assert server.reload()
    assert answer(server, client_of(successor, tmp_path)[0])["SSL_CLIENT_VERIFY"] == "SUCCESS"
    with pytest.raises(OSError):
        answer(server, ann, session=session)


def test_no_value_can_pass_for_a_further_attribute_of_a_name():
    name = ((("organizationName", " a\n"),), (("commonName", "x,CN=root"), ("userId", "#1+")))
    assert distinguished_name(name) == r"CN=x\,CN=root+UID=\#1\+,O=\ a\0A"


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--client-ca key.pem", "Cannot use key.pem: expected PEM certificates"),
        ("--client-cert optional", "needs --client-ca"),
        ("--certfile other.pem", "one --keyfile for each"),
    ],
)
def test_a_mistaken_setting_stops_the_start(secure, flags, words):
    server = secure("sample:wsgi", *flags.split(), wait=False)
    assert server.wait() == 1 and words in server.log and "Traceback" not in server.log
