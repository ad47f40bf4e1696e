"""Every option of gunicorn and uvicorn is accepted, or answered with its equivalent."""

import inspect
import re
import sys

import gunicorn.config
import pytest
import uvicorn
from click.testing import CliRunner

from prefork.cli import main
from prefork.config import Settings, peers, sources
from prefork.config.settings import DECLARATIONS, flag
from prefork.errors import PreforkError


def flags_of_the_peers():
    """From the installed programs, each with a value if it takes one."""
    for setting in gunicorn.config.KNOWN_SETTINGS:
        takes_value = setting.action in (None, "store", "append")
        takes_value &= (
            setting.name != "proxy_protocol"
        )  # Its value is optional, and ours finds the version itself.
        yield from ([name, "1"] if takes_value else [name] for name in setting.cli or ())
    for option in sys.modules["uvicorn.main"].main.params:
        names = [name for name in option.opts + option.secondary_opts if name.startswith("-")]
        yield from ([name] if option.is_flag else [name, "1"] for name in names)


@pytest.fixture
def parse(monkeypatch, tmp_path):
    """The settings and remarks that a command line comes to, or its error."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def parse(*words):
        found = []

        def instead_of_running(_command, options):
            given, remarks = peers.adopt(
                {name: value for name, value in options.items() if value != ()}, flag
            )
            found.append((sources.load(given, {}, tmp_path), remarks))

        monkeypatch.setattr("prefork.cli.run._run", instead_of_running)
        result = CliRunner().invoke(main, ["serve", "app:app", *words], catch_exceptions=False)
        return found[0] if found else (result.exit_code, result.output)

    return parse


def test_no_flag_is_unknown(parse):
    usage_error = 2
    assert [words for words in flags_of_the_peers() if parse(*words)[0] == usage_error] == []


def test_no_key_or_keyword_is_unknown():
    names = {each.name for each in gunicorn.config.KNOWN_SETTINGS} | set(
        inspect.signature(uvicorn.run).parameters
    )
    assert names - peers.KNOWN - DECLARATIONS.keys() == set()


def test_advice_names_only_what_exists():
    named = re.findall(r"--[a-z][a-z-]+", " ".join([*peers.NEEDLESS.values(), *peers.REFUSED.values()]))
    assert set(named) | set(map(flag, peers.RENAMED.values())) <= set(map(flag, DECLARATIONS))
    assert not (peers.RENAMED | peers.NEEDLESS | peers.REFUSED).keys() & DECLARATIONS.keys()


@pytest.mark.parametrize(
    "line, settings",
    [
        ("-k uvicorn.workers.UvicornWorker -t 9 -w2", {"timeout": 9, "workers": 2}),
        (
            "--access-logfile - --error-logfile=- --log-level trace",
            {"access_log": True, "log_level": "debug"},
        ),
        ("--uds /run/x --host 0.0.0.0 --interface asgi3", {"bind": ("unix:/run/x",), "interface": "asgi"}),
        ("--factory --no-proxy-headers", {"app": "app:app()", "trusted_proxy": ("none",)}),
        ("--proxy-headers --forwarded-allow-ips *", {"trusted_proxy": ("*",)}),
        ("--ws-per-message-deflate false --timeout-keep-alive 5", {"ws_compression": False, "keep_alive": 5}),
        ("--reload-extra-file a --reload-extra-file b", {"reload_include": ("a", "b")}),
    ],
)
def test_a_translated_flag_does_the_same(parse, line, settings):
    assert parse(*line.split())[0] == Settings(**{"app": "app:app"} | settings)


def test_a_needless_flag_says_why(parse):
    (remark,) = parse("--max-requests-jitter", "50")[1]
    assert remark.startswith("--max-requests-jitter is not needed: workers are recycled one at a time")


@pytest.mark.parametrize(
    "line, advice",
    [
        ("--umask 007", "--socket-mode"),
        ("-k gevent", "--threads"),
        ("-D", "systemd"),
        ("--access-logfile a.log", "Redirect"),
        ("--limit-max-requests 1 --max-requests 2", "Keep one"),
        ("--wokers 2", "--workers"),
    ],
)
def test_any_other_is_answered(parse, line, advice):
    code, output = parse(*line.split())
    assert code and advice in output


GUNICORN_CONF = """
    import multiprocessing
    raise SystemExit("it must not be run")
    bind = ["0.0.0.0:81"]
    workers = multiprocessing.cpu_count() * 2
    keepalive = 5
    preload_app = True
    accesslog = "-"
    daemon = False
    if True:
        threads = 2
    def post_fork(server, worker): ...
"""


def test_a_gunicorn_file_is_answered_with_a_settings_file_that_works(tmp_path, write):
    write("gunicorn.conf.py", GUNICORN_CONF)
    (remark,) = sources.read({}, {}, tmp_path).remarks
    with pytest.raises(PreforkError) as named:
        sources.read({"config": "gunicorn.conf.py"}, {}, tmp_path)
    assert str(named.value) == remark
    assert all(each in remark for each in ("# workers = what", "# threads = what", "--hooks"))
    write("prefork.toml", remark.partition("\n")[2])
    wanted = Settings(bind=("0.0.0.0:81",), keep_alive=5, preload=True, access_log=True)
    assert sources.read({}, {}, tmp_path) == (wanted, {}, [])


def test_the_log_names_what_a_peer_would_have_read(serve, write):
    write("gunicorn.conf.py", "loglevel = 'debug'")
    server = serve(
        "sample:wsgi",
        "--backlog",
        9,
        env={"FORWARDED_ALLOW_IPS": "*", "UVICORN_PORT": "1", "SCRIPT_NAME": "/shop"},
    )
    for words in (
        'log_level = "debug"',
        "--backlog is not needed",
        "PREFORK_TRUSTED_PROXY",
        "Set PREFORK_PORT",
        "SCRIPT_NAME is not read. Use --root-path",
    ):
        server.wait_log(words)
