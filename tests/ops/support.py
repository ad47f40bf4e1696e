"""What an operator has: the commands, the admin address, and clients that go on working meanwhile."""

import http.client
import itertools
import json
import os
import random
import socket
import subprocess
import threading
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import GUARD, PREFORK, Client, need, until

NOBODY = 65534
ADMIN = ("--admin", "127.0.0.1:0")
JOBS = """
    import time
    from prefork.jobs import Queue

    queue = Queue("sqlite:///jobs.db")

    @queue.task()
    def nap(seconds):
        time.sleep(seconds)

    def app(request):
        return nap.enqueue(float(request.query["for"])).id
"""

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="the tests are not running as root")


def as_ordinary_user(descriptors=1024):
    """A command prefix. The one capability that it keeps is to read files, as the interpreter may be in root's home."""
    limit = [need("prlimit"), f"--nofile={descriptors}"]
    if os.geteuid() != 0:
        return limit
    identity = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return [
        *limit,
        need("setpriv"),
        *identity,
        "--inh-caps=+dac_read_search",
        "--ambient-caps=+dac_read_search",
    ]


def in_namespaces(*flags):
    """A command prefix that gives a process namespaces of its own, as a container has."""
    prefix = [need("unshare"), *flags]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    return prefix


def run(cwd, *arguments, command=PREFORK):
    """A `prefork` command, typed at a shell in `cwd`."""
    return subprocess.run(
        [*command, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PWD": str(cwd)},
        capture_output=True,
        text=True,
        timeout=GUARD,
    )


def status(server, *arguments):
    result = run(server.cwd, "status", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def connect_admin(server):
    port = int(server.wait_log(r"The admin address is http://127.0.0.1:(\d+)")[1])
    return Client(socket.create_connection(("127.0.0.1", port), GUARD))


def ask_admin(server, *arguments):
    with connect_admin(server) as client:
        return client.ask(*arguments)


def metrics(server):
    """Values by series, as in `requests_total{status=200}`. Prometheus's own parser reads them."""
    series = {}
    for family in text_string_to_metric_families(ask_admin(server, "/metrics").text):
        for sample in family.samples:
            labels = ",".join(f"{name}={value}" for name, value in sample.labels.items())
            series[sample.name.removeprefix("prefork_") + (labels and f"{{{labels}}}")] = sample.value
    return series


def release(version, before=""):
    """The source of an app that answers with its version and pid, after running `before` at import."""
    return f"import os, signal, time\n{before}\ndef app(request):\n    return f'{version} {{os.getpid()}}'\n"


def version(server):
    return server.ask().text.split()[0]


class Traffic:
    """Numbered POSTs on keep-alive connections, which are never reopened. Leaving the block checks that none failed."""

    def __init__(self, server, connections=4, path="/", longest_pause=0.01):
        self.answers = {}  # by the request's number
        self._failures = []
        self._numbers = itertools.count()
        self._running = True
        self._threads = [
            threading.Thread(
                target=self._send, args=(server.connect(), path, random.Random(seed), longest_pause)
            )
            for seed in range(connections)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.wait_for(len(self._threads))
        return self

    def __exit__(self, *_):
        self._running = False
        for thread in self._threads:
            thread.join()
        assert not self._failures

    def wait_for(self, more):
        wanted = len(self.answers) + more
        until(lambda: len(self.answers) >= wanted or self._failures, f"{more} more answers")

    def _send(self, client, path, chance, longest_pause):
        with client:
            while self._running:
                number = next(self._numbers)
                try:
                    reply = client.ask(path.format(number), "POST", body=b"%d" % number)
                except (OSError, http.client.HTTPException) as error:
                    return self._failures.append((number, error))
                if reply.status != 200:
                    return self._failures.append((number, reply))
                self.answers[number] = reply.text
                time.sleep(chance.random() ** 3 * longest_pause)
