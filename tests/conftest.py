import textwrap
from contextlib import contextmanager

import pytest
from hypothesis import settings

from tests.support import PREFORK, Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@contextmanager
def _launcher(directory):
    started = []

    def launch(*arguments, env=None, cwd=directory, command=PREFORK, **popen):
        started.append(server := Server([*command, *map(str, arguments)], cwd, env, **popen))
        return server

    try:
        yield launch
    finally:
        for server in started:
            server.close()


def _serving(launch):
    def serve(app, *flags, workers=1, wait=True, **options):
        bind = () if "--bind" in flags else ("--bind", "127.0.0.1:0")
        server = launch("serve", app, "--workers", workers, *bind, *flags, **options)
        return server.wait_listening() if wait else server

    return serve


@pytest.fixture
def launch(tmp_path):
    """Start `prefork ARGUMENTS` in the test's directory. Modules in tests/apps can be imported there."""
    with _launcher(tmp_path) as launch:
        yield launch


@pytest.fixture
def serve(launch):
    """Start `prefork serve APP FLAGS` on a free port, and wait until it is ready."""
    return _serving(launch)


@pytest.fixture(scope="module")
def launch_for_module(tmp_path_factory):
    with _launcher(tmp_path_factory.mktemp("server")) as launch:
        yield launch


@pytest.fixture(scope="module")
def serve_for_module(launch_for_module):
    return _serving(launch_for_module)


@pytest.fixture
def write(tmp_path):
    """Write a file in the test's directory."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write
