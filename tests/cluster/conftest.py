import threading
from pathlib import Path

import pytest

from prefork import Cluster
from tests.support import APPS, GUARD


class Recorder:
    """Every event of a cluster, as (name, worker, arguments)."""

    def __init__(self, cluster):
        self.seen = []
        self._grown = threading.Condition()
        for name in ("fork", "online", "listening", "ready", "message", "disconnect", "exit"):
            cluster.on(name, lambda worker, *arguments, name=name: self._add(name, worker, arguments))

    def _add(self, *event):
        with self._grown:
            self.seen.append(event)
            self._grown.notify_all()

    def of(self, name, worker_id=None):
        return [(w, *rest) for each, w, rest in self.seen if each == name and worker_id in (None, w.id)]

    def wait(self, name, worker_id=None, count=1):
        """The worker and arguments of the `count`th such event."""
        with self._grown:
            assert self._grown.wait_for(lambda: len(self.of(name, worker_id)) >= count, GUARD), self.seen[
                -20:
            ]
            return self.of(name, worker_id)[count - 1]

    def names(self, worker_id):
        return [name for name, worker, _ in self.seen if worker.id == worker_id and name != "message"]

    def messages(self, worker_id, count):
        self.wait("message", worker_id, count)
        return [message for _, message in self.of("message", worker_id)]


@pytest.fixture
def make(tmp_path, monkeypatch):
    """A cluster in this process, and its `Recorder`. Its workers can import the modules of tests/cluster."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{Path(__file__).parent}:{APPS}")
    made = []

    def make(app=None, **settings):
        if app or "route" in settings:
            settings.setdefault("bind", "127.0.0.1:0")
        made.append(cluster := Cluster(app, **{"workers": 1} | settings))
        return cluster, Recorder(cluster)

    yield make
    for cluster in made:
        cluster.disconnect(timeout=0)
    for thread in threading.enumerate():
        if thread.name == "prefork-master":
            thread.join(GUARD)
            assert not thread.is_alive()
