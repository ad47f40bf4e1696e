"""Where settings come from, and what an error says."""

import pytest

from prefork.config import Settings
from prefork.config.sources import load, merge_reread
from prefork.errors import PreforkError


def test_each_source_overrides_the_next(tmp_path, write):
    given, environ = {"workers": "1"}, {"PREFORK_WORKERS": "2", "WEB_CONCURRENCY": "5"}
    own, shared = write("prefork.toml", "workers = 3"), write("pyproject.toml", "tool.prefork.workers = 4")
    found = []
    for remove in (
        given.clear,
        lambda: environ.pop("PREFORK_WORKERS"),
        own.unlink,
        shared.unlink,
        environ.clear,
    ):
        found.append(load(given, environ, tmp_path).workers)
        remove()
    assert (found, load(given, environ, tmp_path)) == ([1, 2, 3, 4, 5], Settings())


def test_port_opens_every_address_unless_a_bind_is_given(tmp_path):
    assert load({}, {"PORT": "5000"}, tmp_path).bind == ("0.0.0.0:5000",)
    assert load({"bind": "81"}, {"PORT": "not ours"}, tmp_path).bind == ("127.0.0.1:81",)


@pytest.mark.parametrize(
    "given, environ, file, address",
    [
        ({"port": 0}, {}, "", "127.0.0.1:0"),
        ({"host": "::"}, {}, "", "[::]:8000"),
        ({"host": "localhost"}, {"PORT": "5000"}, "", "localhost:5000"),
        ({"port": "81"}, {"PORT": "5000"}, "", "127.0.0.1:81"),
        ({"port": "81"}, {}, "bind = ['unix:x', '[::1]:80']", "[::1]:81"),
        ({}, {"PREFORK_PORT": "81"}, "host = '0.0.0.0'", "0.0.0.0:81"),
        ({"bind": "unix:x"}, {"PREFORK_HOST": "0.0.0.0"}, "port = 80", "unix:x"),
    ],
)
def test_a_host_or_port_replaces_its_part_of_the_address(tmp_path, write, given, environ, file, address):
    write("prefork.toml", file)
    assert load(given, environ, tmp_path) == Settings(bind=(address,))


@pytest.mark.parametrize("mode", ["660", "'660'", "'0660'", "0o660", "'0o660'"])
def test_a_mode_is_octal_however_it_is_written(tmp_path, write, mode):
    write("prefork.toml", f"socket-mode = {mode}")
    assert load({}, {}, tmp_path).socket_mode == 0o660


def test_reload_changes_only_the_defaults(tmp_path, write):
    developing = load({"reload": True}, {}, tmp_path)
    assert (developing.workers, developing.timeout) == (1, 0) and developing.graceful_timeout < 2
    write("prefork.toml", "timeout = 5")
    told = load({"reload": True}, {"WEB_CONCURRENCY": "3"}, tmp_path)
    assert (told.workers, told.timeout) == (3, 5)
    assert load({"reload": True, "workers": "auto"}, {}, tmp_path).workers is None


def test_a_flag_can_turn_off_what_the_file_turns_on(tmp_path, write):
    write("prefork.toml", "access-log = true\nthreads = 3")
    assert load({"access_log": False, "threads": None}, {"PREFORK_THREADS": ""}, tmp_path) == Settings(
        threads=3
    )


def test_the_file_is_found_by_name_or_in_the_directory_to_run_from(tmp_path, write):
    write("site/prefork.toml", "threads = 2")
    write("other.toml", "[tool.prefork]\nthreads = 3")
    assert [load(given, {}, tmp_path).threads for given in ({"chdir": "site"}, {"config": "other.toml"})] == [
        2,
        3,
    ]
    with pytest.raises(PreforkError, match=r"Cannot read .*absent\.toml"):
        load({"config": "absent.toml"}, {}, tmp_path)


def test_a_file_saved_on_windows_is_read(tmp_path):
    (tmp_path / "prefork.toml").write_bytes(b"\xef\xbb\xbfthreads = 2\r\nkeep-alive = '5s'\r\n")
    assert load({}, {}, tmp_path) == Settings(threads=2, keep_alive=5)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("prefork.toml", b"wokers = 2", r"Unknown key 'wokers' in .*prefork.toml. Did you mean 'workers'\?"),
        ("prefork.toml", b"uds = 'x'", r"Did you mean 'bind'\?"),
        ("prefork.toml", b"umask = 7", "--socket-mode"),
        ("prefork.toml", b"bind = 80\nport = 81", "both say where to listen"),
        ("prefork.toml", "app = \u201ca:b\u201d".encode(), "curly quotes"),
        ("prefork.toml", b"[prefork]\nworkers = 2", r"Unknown table \[prefork\]"),
        ("prefork.toml", b"max_body = 1\nmax-body = 2", "the same setting"),
        ("prefork.toml", b"\ntimeout = 30s", "not valid TOML.*line 2"),
        ("prefork.toml", b"workers =\xc2\xa02", "no-break space"),
        ("prefork.toml", "workers = 2".encode("utf-16"), "Save it as UTF-8"),
        ("prefork.toml", b"bind = []", "'bind' is empty"),
        ("prefork.toml", b"keyfile = 'key.pem'", "needs --certfile"),
        ("prefork.toml", b"jobs = 'a:b'\njobs_path = '/'", "would hide the app"),
        (
            "pyproject.toml",
            b"[tool.prefork]\nthreads = 'x'",
            r"'threads' in \[tool.prefork\] of .*pyproject.toml",
        ),
    ],
)
def test_a_fault_in_a_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PreforkError, match=message):
        load({}, {}, tmp_path)


def test_a_misspelt_variable_is_an_error_but_those_of_kubernetes_are_not(tmp_path):
    with pytest.raises(PreforkError, match=r"PREFORK_WORKER in .* Did you mean 'PREFORK_WORKERS'\?"):
        load({}, {"PREFORK_WORKER": "2"}, tmp_path)
    invented = ["PREFORK_PORT", "PREFORK_SERVICE_HOST", "PREFORK_PORT_80_TCP", "PREFORK_ADMIN_PORT"]
    assert load({}, dict.fromkeys(invented, "tcp://10.0.0.1:80"), tmp_path) == Settings()


def test_the_proxy_trusts_nobody_unless_told(tmp_path):
    assert load({}, {}, tmp_path, command="proxy").trusted_proxy == ()
    assert load({}, {"PREFORK_TRUSTED_PROXY": "unix"}, tmp_path, command="proxy").trusted_proxy == ("unix",)


def test_a_reload_keeps_what_only_a_restart_can_change():
    merged, stuck = merge_reread(Settings(), Settings(threads=2, bind=("127.0.0.1:1",), certfile="a.pem"))
    assert (merged, stuck) == (Settings(threads=2), ["bind", "certfile", "keyfile"])


def test_a_server_runs_from_its_file_alone_and_rereads_it_on_reload(launch, write):
    settings = "app = 'sample:wsgi'\nworkers = 1\nbind = 0\n"
    write("prefork.toml", settings)
    server = launch("serve").wait_listening()
    assert server.ask("/echo", "POST", body=b"four").status == 200
    write("prefork.toml", settings + "max-body = 3")
    assert server.reload()
    write("prefork.toml", settings + "max-bod = 9")
    assert not server.reload()
    server.wait_log("Did you mean 'max_body'")
    with server.connect() as client:
        assert client.ask("/echo", "POST", body=b"four").status == 413
