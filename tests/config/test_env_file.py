"""--env-file."""

import pytest

from prefork.config.sources import read
from prefork.errors import PreforkError
from tests.support import until

APP = "import os\ndef app(request):\n    return os.environ.get(request.query['name'], 'unset')\n"


@pytest.fixture
def configured(tmp_path):
    def configured(content, **environ):
        (tmp_path / ".env").write_bytes(content)
        return read({"env_file": ".env"}, environ, tmp_path)

    return configured


@pytest.mark.parametrize(
    "content",
    [
        b"A=1\nB=two words\n",
        b"\xef\xbb\xbfA=1\r\nB=two words",
        b"# note\n\n  export A = 1  # note\nB='two words'\nPASSED_THROUGH\n",
        b'A=0\nA=1\nB="two words"',
    ],
)
def test_the_usual_spellings_agree(configured, content):
    assert configured(content).variables == {"A": "1", "B": "two words"}


def test_the_environment_wins_even_within_a_value(configured, monkeypatch):
    monkeypatch.setenv("DB_HOST", "real")
    found = configured(b"DB_HOST=local\nDB_NAME=shop\nURL=${DB_HOST}/${DB_NAME}", DB_HOST="real")
    assert found.variables == {"DB_NAME": "shop", "URL": "real/shop"}


def test_it_can_hold_settings_but_its_port_opens_nothing(configured):
    settings = configured(b"PREFORK_THREADS=3\nWEB_CONCURRENCY=5\nPORT=80").settings
    assert (settings.threads, settings.workers, settings.bind) == (3, 5, ("127.0.0.1:8000",))


@pytest.mark.parametrize(
    "content, message",
    [
        (b'A="1\n2"\n\nB="secret\n', "Line 4 of .* unmatched quote"),
        (b"A=1\nB: secret", "Line 2 of .* NAME=value"),
        (b"B:secret", "Line 1"),
        ("B=secret".encode("utf-16-le"), "Line 1"),
        ("B=\u201csecret\u201d".encode(), "curly quotes"),
        ("B=secret".encode("utf-16"), "Save it as UTF-8"),
        (b"PREFORK_CHDIR=x", "PREFORK_CHDIR cannot be set in"),
    ],
)
def test_a_fault_is_named_and_the_line_is_not_shown(configured, content, message):
    with pytest.raises(PreforkError, match=message) as caught:
        configured(content)
    assert "secret" not in str(caught.value)


def test_each_release_keeps_the_variables_that_it_was_given(serve, write):
    write("app.py", APP)
    write(".env", "A=1\nB=1")
    server = serve("app:app", "--env-file", ".env")
    write(".env", "A=2")
    assert server.ask("/?name=A").text == "1"
    assert server.reload()
    write(".env", "A='3")
    assert not server.reload()
    assert [server.ask(f"/?name={name}").text for name in "AB"] == ["2", "unset"]


@pytest.mark.parametrize("name", [".env", "../elsewhere/.env"])
def test_under_reload_a_change_to_it_is_enough(serve, write, tmp_path, name):
    write("site/app.py", APP)
    write(f"site/{name}", "A=1")
    server = serve("app:app", "--reload", "--env-file", name, cwd=tmp_path / "site")
    for value in "23":  # as an editor saves
        write(f"site/{name}~", f"A={value}").rename(tmp_path / "site" / name)
        until(lambda value=value: server.ask("/?name=A").text == value)
