import pytest

from tests.front.support import FILES, issue


@pytest.fixture
def secure(serve, tmp_path):
    """Like `serve`, over TLS."""
    issue(tmp_path)
    return lambda app, *flags, **options: serve(app, *FILES, *flags, **options)
