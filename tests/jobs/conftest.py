"""Both stores, for real: a SQLite file, and a redis-server that the tests start."""

import pytest

from prefork.jobs import Queue
from tests.jobs.support import RedisServer


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def own_redis(tmp_path):
    """One that a test may restart or reconfigure."""
    with RedisServer(tmp_path, "--appendonly", "yes") as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/jobs.db"
    return request.getfixturevalue("shared_redis").fresh_url()


@pytest.fixture
def queue(url):
    queue = Queue(url)
    yield queue
    queue.close()
