"""The proxy's rows, by name."""

from bench.proxy import churn, speed
from bench.results import Suite

METHOD = """
nginx runs one worker, with keep-alive to its backends and no access log. For the cost of a
request, each proxy is pinned to one CPU, and wrk (64 connections) and a backend that answers at once share
another. CPU time is that of the proxy's whole process tree, the kernel's share included.

For the p99, 1,000 requests a second arrive on 64 connections. Two backends answer after 1 ms and the third
after 50 ms, however many requests it has. The remaining rows use two proxy workers, `prefork serve` as the
backends, and 16 clients that never retry. Backends record every POST that reaches the app.
"""

SUITE = Suite(
    "Proxy",
    METHOD,
    {
        "cost": speed.cost,
        "slow-backend": speed.slow_backend,
        "churn": churn.gets,
        "graceful": churn.posts,
    },
)
