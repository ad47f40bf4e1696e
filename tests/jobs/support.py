"""A real Redis, and a worker that tests move by hand."""

import json
import socket
import subprocess
from itertools import count

import pytest
import redis

from prefork.jobs import rules
from prefork.jobs.model import Demand, Lease, Limit
from tests.support import Client, need, until

QUEUE = "tests.jobs.app:queue"

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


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

    def claim(self, most=1, quick=(), limits=None, tasks=None, running=()):
        tasks = tasks or list({task for task, _, _ in self.store.counts()})
        token = f"{self.lease.worker}.{next(self._tokens)}"
        demand = Demand(self.lease, token, most, quick, limits or {}, tasks, ",".join(sorted(tasks)), running)
        self.batch = self.store.exchange([], demand)
        return self.batch.claims

    def one(self, **limits):
        claims = self.claim(
            limits={task: Limit(n) if isinstance(n, int) else n for task, n in limits.items()}
        )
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


class Runs:
    """What the tasks in app.py have recorded, and their gates."""

    def __init__(self, directory):
        self._directory = directory
        (directory / "runs.txt").touch()

    def all(self):
        return [line.split() for line in (self._directory / "runs.txt").read_text().splitlines()]

    def names(self):
        return [name for name, _ in self.all()]

    def pid(self, name, run=1):
        """The process in which a job's run began, once it has."""
        until(lambda: self.names().count(name) >= run, f"run {run} of {name}")
        return [int(pid) for each, pid in self.all() if each == name][run - 1]

    def open(self, name):
        (self._directory / name).touch()


class Admin:
    """A client of a server's --admin address."""

    def __init__(self, server):
        self.port = int(server.wait_log(r"admin address is http://[\d.]+:(\d+)")[1])
        self.url = f"http://127.0.0.1:{self.port}/"

    def ask(self, path, method="GET", headers=None, body=None):
        with Client(socket.create_connection(("127.0.0.1", self.port))) as client:
            return client.ask(path, method, {"Host": f"127.0.0.1:{self.port}", **(headers or {})}, body)

    def json(self, path, method="GET", document=None, status=200):
        reply = self.ask(path, method, body=None if document is None else json.dumps(document).encode())
        assert reply.status == status, reply.text
        return json.loads(reply.body)
