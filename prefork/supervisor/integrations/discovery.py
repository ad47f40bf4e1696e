"""The proxy's master follows each route's backends and tells the workers.

So a worker that starts while the registry is down still gets the last good list.
"""

import os
from functools import partial

from prefork.config import Settings
from prefork.config.routes import is_service_name
from prefork.log import logger
from prefork.proxy import routes
from prefork.proxy.registries import open_registry
from prefork.proxy.watching import Found, Watch
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor

_FIRST_LOOK = 2.0  # how long a new worker waits for a registry that is silent


def attach(supervisor: Supervisor) -> None:
    discovery = _Discovery(supervisor)
    supervisor.on("fork", discovery.on_fork)
    supervisor.on("exit", discovery.on_exit)
    supervisor.on("stopped", discovery.on_stopped)


def _targets(settings: Settings) -> set[str]:
    return {route.target.name for route in routes.parse(settings.route)}


class _Discovery:
    """One watch for each target that a living worker's routes name. A new worker waits for its first lists."""

    def __init__(self, supervisor: Supervisor) -> None:
        settings = supervisor.settings
        self._reactor = supervisor.reactor
        self._registry = open_registry(settings.registry)
        self._watches: dict[str, Watch] = {}  # by target
        self._backends: dict[str, Found] = {}
        self._wanted: dict[Child, set[str]] = {}
        self._waiting: dict[Child, int] = {}  # the pipe whose closing lets it start
        if any(map(is_service_name, _targets(settings))):
            self._registry.check()

    def on_fork(self, child: Child) -> None:
        if child.record.slot.pool != "http":
            return
        child.fds["briefed"], self._waiting[child] = os.pipe()
        self._wanted[child] = targets = _targets(child.record.release.settings)
        for target in targets - self._watches.keys():
            self._watches[target] = Watch(self._registry, target, partial(self._post, target))
        for target in targets & self._backends.keys():
            self._tell(child, target)
        self._reactor.call_later(_FIRST_LOOK, partial(self._release, child))

    def on_exit(self, child: Child, _status: object) -> None:
        self._release(child)
        targets = self._wanted.pop(child, set())
        # With no worker left, its replacement is about to want the same.
        for target in targets.difference(*self._wanted.values()) if self._wanted else ():
            self._watches.pop(target).stop()
            self._backends.pop(target, None)

    def on_stopped(self) -> None:
        for watch in self._watches.values():
            watch.stop()
        for child in list(self._waiting):
            self._release(child)

    def _post(self, target: str, backends: Found) -> None:
        self._reactor.call_from_thread(partial(self._on_change, target, backends))

    def _on_change(self, target: str, backends: Found) -> None:
        if target not in self._watches:
            return
        self._backends[target] = backends
        for child, targets in self._wanted.items():
            if target in targets:
                self._tell(child, target)
        numeric = sorted({address for each in backends.values() for address in each})
        if numeric != sorted(target.split(",")):
            logger.info("Backends of %s: %s.", target, ", ".join(numeric) or "none")

    def _tell(self, child: Child, target: str) -> None:
        child.send({"op": "backends", "target": target, "backends": self._backends[target]})
        if self._wanted[child] <= self._backends.keys():
            self._release(child)

    def _release(self, child: Child) -> None:
        if child in self._waiting:
            os.close(self._waiting.pop(child))
