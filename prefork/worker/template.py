"""The template: a fresh interpreter that forks one release's workers on request, and reports their exits."""

import faulthandler
import gc
import importlib
import os
import select
import signal
import socket
import sys
from time import monotonic
from typing import Any, NoReturn

from prefork import log
from prefork.config import Settings
from prefork.process import descriptors, system
from prefork.process.channel import PROTOCOL, Channel, Message
from prefork.worker import fork_safety, loading, pinning, runtime

# The terminal and init systems signal the whole group, and only the master acts on that. A handler, unlike
# SIG_IGN, is not inherited by the app's subprocesses.
_LEFT_TO_THE_MASTER = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM)


def main() -> None:
    for number in (*_LEFT_TO_THE_MASTER, system.DUMP_SIGNAL):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    sock = socket.socket(fileno=int(sys.argv.pop()))
    sock.set_inheritable(False)
    sys.argv[0] = "prefork"
    channel = Channel(sock)
    channel.send({"op": "hello", "protocol": PROTOCOL})
    while not (messages := channel.wait_messages()):
        if channel.ended:
            return
    try:
        template = Template(channel, messages[0])
    except BaseException as error:
        channel.send({"op": "failed", "cause": loading.describe(error)})
        channel.wait_sent()
        os._exit(1)
    template.serve()


def _check_access(user: str) -> None:
    """An import reports a directory that it may not read as a missing module."""
    places = dict.fromkeys((os.getcwd(), sys.prefix, sys.base_prefix))
    if closed := [each for each in places if not os.access(each, os.R_OK | os.X_OK)]:
        log.logger.warning(
            "%s (--user) may not read %s, so imports from there will fail.", user, " or ".join(closed)
        )


class Template:
    def __init__(self, channel: Channel, setup: Message) -> None:
        self._channel = channel
        self._children: dict[int, tuple[int, int]] = {}  # by pid: its id, and our end of its lifeline
        self._lifeline, sources, dump = setup["inherited"]
        for fd in setup["inherited"]:
            os.set_inheritable(fd, False)
        system.arm_lifeline(self._lifeline)
        faulthandler.enable(dump)
        faulthandler.register(system.DUMP_SIGNAL, dump)
        known: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in setup["settings"].items()
        }
        self._settings = settings = Settings(**{k: v for k, v in known.items() if hasattr(Settings, k)})
        log.configure("template", settings.log_format, settings.log_level)
        system.set_title("template")
        self._entries: dict[str, Any] = {name: importlib.import_module(name) for name, _ in setup["pools"]}
        for entry in self._entries.values():
            if hasattr(entry, "prepare"):
                entry.prepare(settings)
        system.Identity.look_up(settings.user, settings.group).assume()
        if settings.user:
            _check_access(settings.user)
        sys.path[:0] = [os.getcwd(), *setup["path"]]
        pinning.install(sources)
        if settings.preload:
            self._preload(setup["pools"])
        gc.collect()
        gc.freeze()  # or a worker's first collection would write to every page that it shares
        system.arm_lifeline(self._lifeline, armed=False)
        self._wake, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        channel.send({"op": "ready"})

    def _preload(self, pools: list[tuple[str, str | None]]) -> None:
        with fork_safety.checked():
            for name, spec in pools:
                if spec:
                    app = loading.load(spec)
                    if hasattr(self._entries[name], "preloaded"):
                        self._entries[name].preloaded(app, self._settings)

    def serve(self) -> NoReturn:
        channel = self._channel
        while not channel.ended:
            poll = select.poll()
            poll.register(self._wake, select.POLLIN)
            poll.register(channel.sock, select.POLLIN | (select.POLLOUT if channel.unsent else 0))
            if any(fd == self._wake for fd, _ in poll.poll()):
                os.read(self._wake, 4096)
            channel.flush()
            orders = channel.receive()
            while orders:
                self._fork(orders.pop(0), orders)
            self._reap()
        self._outlive_children()

    def _fork(self, order: Message, later: list[Message]) -> None:
        fds = dict(zip(order["names"], order.pop("fds", ()), strict=False))
        try:
            if len(fds) < len(order["names"]):
                raise OSError(0, "Too many open files")
            sys.stdout.flush()
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                pid = os.fork()
                if not pid:
                    self._become_child(later)
                    os.close(fds.pop("lifeline-writer"))
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        except OSError as error:
            self._channel.send(
                {"op": "unborn", "id": order["id"], "cause": f"Cannot fork: {error.strerror}."}
            )
        else:
            if not pid:
                runtime.main(self._entries[order["entry"]], self._settings, order, fds)
            self._children[pid] = (order["id"], fds.pop("lifeline-writer"))
            self._channel.send({"op": "forked", "id": order["id"], "pid": pid})
        descriptors.close_all(fds.values())

    def _become_child(self, later: list[Message]) -> None:
        """Close-on-exec does nothing at a fork, and a copy kept here would hide another's end-of-file."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._channel.close()
        descriptors.close_all((self._lifeline, self._wake, self._waker))
        descriptors.close_all(lifeline for _, lifeline in self._children.values())
        descriptors.close_all(fd for order in later for fd in order.get("fds", ()))

    def _reap(self) -> None:
        for pid in list(self._children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                worker_id, lifeline = self._children.pop(pid)
                os.close(lifeline)
                self._channel.send({"op": "exit", "id": worker_id, "code": os.waitstatus_to_exitcode(status)})

    def _outlive_children(self) -> NoReturn:
        """If the master has died, the workers drain. Our exit cuts the lifelines of those that are left."""
        for pid in self._children:
            system.send_signal(pid, signal.SIGTERM)
        deadline = monotonic() + self._settings.graceful_timeout
        poll = select.poll()
        poll.register(self._wake, select.POLLIN)
        self._reap()
        while self._children and (left := deadline - monotonic()) > 0:
            if poll.poll(left * 1000):
                os.read(self._wake, 4096)
            self._reap()
        sys.stdout.flush()
        os._exit(0)
