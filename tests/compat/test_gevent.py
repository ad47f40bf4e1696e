"""gevent's patches, applied by the app."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import is_gone, until


@pytest.mark.parametrize(
    "flags", [(), ("--preload",), pytest.param(("--threads", 3), marks=pytest.mark.beyond_peers)], ids=str
)
def test_greenlets_run_in_a_request_and_between_requests(site, flags):
    server = site("with_gevent:app", *flags, wsgi=True)
    for size in (1, 3 << 20):
        assert server.http.post("/", content=b"a" * size).content == b"A" * size
    server.wait_log("ran in the background", 2)
    server.stop_cleanly()


@pytest.mark.beyond_peers
def test_requests_wait_side_by_side_and_a_hung_one_is_found(site):
    server = site("with_gevent:app", "--threads", 3, "--timeout", 1)
    [worker] = server.workers()
    with ThreadPoolExecutor(2) as pool:
        assert sorted(each.text for each in pool.map(server.ask, ["/meet"] * 2)) == ["0", "1"]
    assert server.ask("/hang").status == 503
    until(lambda: is_gone(worker))
    assert server.http.post("/", content=b"a").text == "A"
