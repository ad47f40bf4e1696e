"""A real Redis, and a worker that tests move by hand."""

import socket
import subprocess
from itertools import count

import redis

from prefork.jobs import rules
from prefork.jobs.model import Demand, Lease
from tests.support import need, until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, directory, *options):
        need("redis-server")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(port=self.port, host="127.0.0.1", retry=None)
        self._names = count()
        self._command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._command += ["--dir", str(directory), *options]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def fresh_url(self):
        return f"{self.url}?name=test{next(self._names)}"

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        until(self._answers)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.close()

    def _answers(self):
        assert self._process.poll() is None, "redis-server did not start"
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


class Hand:
    """Claims and settles as a worker would, one step at a time."""

    def __init__(self, queue, name="host:1:a", lease=60):
        self.store = queue.store
        self.lease = Lease(name, "", lease)
        self._tokens = count()

    def claim(self, most=1, quick=(), limits=None):
        demand = Demand(self.lease, f"{self.lease.worker}.{next(self._tokens)}", most, quick, limits or {})
        self.batch = self.store.exchange([], demand)
        return self.batch.claims

    def one(self, **limits):
        claims = self.claim(limits=limits)
        return claims[0] if claims else None

    def settle(self, *outcomes):
        self.store.exchange(outcomes)

    def complete(self, result="null"):
        claim = self.one()
        self.settle(rules.succeeded(claim, result))
        return claim.id

    def fail(self, error="Boom"):
        claim = self.one()
        self.settle(rules.failed(claim, error, "Trace"))
        return claim.id
