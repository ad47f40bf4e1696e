"""An empty store for the length of one turn, and prefork's workers on it."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from bench.jobs.apps import PREFORK
from bench.processes import Tree, free_port

STORES = ("SQLite", "Redis")


@contextmanager
def fresh(store: str) -> Iterator[str]:
    """Yields its URL. Redis writes its append-only file for every contestant alike."""
    with tempfile.TemporaryDirectory(prefix="bench-jobs-") as directory:
        if store == "SQLite":
            yield f"sqlite:///{directory}/jobs.db"
            return
        port = free_port()
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", directory]
        command += ["--save", "", "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"]
        with Tree(command) as server:
            server.wait_until(lambda: "Ready to accept" in server.log(), "start")
            yield f"redis://127.0.0.1:{port}/0"


def working(url: str, *options: str) -> Tree:
    return Tree([sys.executable, *PREFORK, *options], env={"BENCH_STORE": url})
