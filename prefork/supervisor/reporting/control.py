"""The master's end of the control socket, which only its own user and root may use.

A caller sends a request, and hears any number of "progress" messages and then "done" or "failed".
"""

import os
import socket
from collections.abc import Callable
from functools import partial

from prefork.config import values
from prefork.errors import PreforkError
from prefork.process import rendezvous
from prefork.process.channel import Link, Message
from prefork.process.cpus import usable_cpus
from prefork.process.listeners import Listener
from prefork.supervisor.children import Child
from prefork.supervisor.records import Phase, Release
from prefork.supervisor.reporting import accepting, status
from prefork.supervisor.reporting.view import View

_STOPPING = "The server is stopping."


class Control:
    """Carries out commands. Each caller is remembered until the outcome that it awaits, or until it hangs up."""

    def __init__(self, view: View, listeners: list[Listener]) -> None:
        self._view = view
        self._supervisor = supervisor = view.supervisor
        self._policy = supervisor.policy
        self._callers: set[Link] = set()
        self._reloading: dict[Link, int] = {}  # the number of the reload that each awaits
        self._scaling: dict[Link, str] = {}  # the pool that each awaits
        self._stopping: set[Link] = set()
        for listener in listeners:
            accepting.accept_from(supervisor, listener, self._on_caller)
        supervisor.on("ready", self._on_ready)
        supervisor.on("exit", self._on_exit)
        supervisor.on("reloaded", self._on_reloaded)
        supervisor.on("waiting", self._on_waiting)
        supervisor.on("stopping", self._on_stopping)
        supervisor.on("stopped", self._on_stopped)

    def _on_caller(self, sock: socket.socket) -> None:
        if rendezvous.peer(sock)[1] not in (os.geteuid(), 0):
            return sock.close()
        link: Link = Link(
            self._supervisor.reactor,
            sock,
            lambda request: self._on_request(link, request),
            lambda: self._forget(link),
        )
        self._callers.add(link)
        link.start()

    def _forget(self, link: Link) -> None:
        self._callers.discard(link)
        self._stopping.discard(link)
        self._reloading.pop(link, None)
        self._scaling.pop(link, None)

    def _on_request(self, link: Link, request: Message) -> None:
        handlers: dict[str, Callable[[], object]] = {
            "status": lambda: link.send({"op": "done", "status": status.snapshot(self._view)}),
            "reload": partial(self._reload, link),
            "scale": partial(self._scale, link, request.get("size"), request.get("pool")),
            "stop": partial(self._stop, link, bool(request.get("now"))),
        }
        try:
            if request["op"] not in handlers:
                raise PreforkError("The server runs a version of prefork that does not know this command.")
            if request["op"] in ("reload", "scale") and status.state(self._supervisor) == "stopping":
                raise PreforkError(_STOPPING)
            handlers[request["op"]]()
        except PreforkError as error:
            _say(link, "failed", str(error))

    # Requests

    def _reload(self, link: Link) -> None:
        """One that is under way may have read the files before the caller changed them, so it does not count."""
        self._reloading[link] = self._supervisor.reloads + 1
        self._supervisor.reload()
        waits = {
            "starting": " once the server has started",
            "reloading": " after the reload that is under way",
        }
        _say(link, "progress", f"Reloading{waits.get(status.state(self._supervisor), '')}.")

    def _scale(self, link: Link, size: object, pool: object) -> None:
        pools = [name for name, each in self._policy.current.pools.items() if not each.auxiliary]
        name = str(pool or self._supervisor.main_pool)
        if name not in pools:
            raise PreforkError(f"The server has no pool '{name}'. It has: {', '.join(pools)}.")
        try:
            self._supervisor.scale(values.workers(size) or usable_cpus()[0], name)
        except ValueError as error:
            raise PreforkError(f"Bad number of workers {size!r}: {error}") from None
        self._scaling[link] = name
        self._supervisor.reactor.call_soon(self._check_scaling)

    def _stop(self, link: Link, at_once: bool) -> None:
        self._stopping.add(link)
        self._supervisor.stop(at_once)
        _say(link, "progress", "Stopping.")

    # Their outcomes

    def _awaiting_this_reload(self) -> list[Link]:
        return [link for link, number in self._reloading.items() if number <= self._supervisor.reloads]

    def _on_ready(self, child: Child) -> None:
        record = child.record
        if not record.pool.auxiliary:
            workers = [each.record for each in status.workers_of(self._supervisor)]
            done = sum(each.release is record.release and each.phase is Phase.READY for each in workers)
            total = sum(not record.release.pools[slot.pool].auxiliary for slot in self._policy.slots)
            forward = record.release is self._policy.candidate
            news = f"[{done}/{total}] " if forward else "Rolling back: " * (not self._policy.candidate)
            news += f"{record.name} (pid {child.pid}) is serving the {'new' if forward else 'old'} release."
            for link in self._awaiting_this_reload():
                _say(link, "progress", news)
        self._check_scaling()

    def _on_reloaded(self, release: Release, failure: str | None) -> None:
        for link in self._awaiting_this_reload():
            del self._reloading[link]
            if release.needs_restart:
                _say(link, "progress", f"Only a restart can change {', '.join(release.needs_restart)}.")
            if not failure:
                _say(link, "done", "Reloaded.")
            elif self._policy.stopping:
                _say(link, "failed", _STOPPING)
            else:
                _say(link, "failed", f"The reload failed, and the old release goes on serving.\n{failure}")

    def _check_scaling(self) -> None:
        for link, pool in list(self._scaling.items()):
            ready = {each.slot for each in self._policy.workers.values() if each.phase is Phase.READY}
            if all(slot in ready for slot in self._policy.slots if slot.pool == pool):
                del self._scaling[link]
                size, label = self._policy.size(pool), self._policy.current.pools[pool].label
                _say(link, "done", f"Running {size} {label}{'s' * (size != 1)}.")

    def _on_exit(self, child: Child, ending: object) -> None:
        record = child.record
        for link, pool in list(self._scaling.items()):
            if record.slot.pool == pool and record.cause == "boot" and record.release is self._policy.current:
                del self._scaling[link]
                cause = record.complaint or f"It {ending}."
                _say(link, "failed", f"A new worker could not start. The server will keep trying.\n{cause}")
        self._check_scaling()

    def _on_waiting(self, news: str) -> None:
        for link in {*self._reloading, *self._stopping}:
            _say(link, "progress", news)

    def _on_stopping(self) -> None:
        for link in {*self._reloading, *self._scaling}:
            _say(link, "failed", _STOPPING)
        self._reloading.clear()
        self._scaling.clear()

    def _on_stopped(self) -> None:
        for link in self._stopping:
            _say(link, "done", "Stopped.")
        for link in self._callers:
            link.close()


def _say(link: Link, op: str, text: str) -> None:
    link.send({"op": op, "text": text})
