"""Both stores, and workers on them, all real."""

import pytest

from prefork.jobs import Queue
from tests.jobs.browser import Page, start_browser
from tests.jobs.support import QUEUE, Hand, RedisServer, Runs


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


@pytest.fixture
def hand(queue):
    return Hand(queue)


@pytest.fixture
def mail(queue):
    return queue.named("mail")


@pytest.fixture
def work(launch, url):
    """Start `prefork work` on the test's store, and wait until it is running."""

    def work(*flags, workers=1, url=url, app=QUEUE, **env):
        env = {"PREFORK_JOBS_URL": url} | {name: str(value) for name, value in env.items()}
        server = launch("work", app, "--workers", workers, *flags, env=env)
        server.wait_log("Running with")
        return server

    return work


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with start_browser(request.param) as driver:
        yield driver


@pytest.fixture
def page(browser):
    """One on which any error of a script fails the test."""
    page = Page(browser)
    yield page
    assert not page.close()
