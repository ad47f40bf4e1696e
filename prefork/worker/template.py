"""The template: a fresh interpreter that forks one release's workers on request, and reports their exits.

It first makes itself look like the master's program, so that a worker sees what it would see in a fork of that.
"""

import faulthandler
import gc
import importlib
import io
import os
import select
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, NamedTuple, NoReturn

from prefork import log
from prefork.config import Settings
from prefork.process import descriptors, exits, system
from prefork.process.channel import PROTOCOL, Channel, Message
from prefork.worker import life, loading, main_module, pinning
from prefork.worker.own_files import OwnFiles

# The terminal and init systems signal the whole group, and only the master acts on that. A handler, unlike
# SIG_IGN, is not inherited by the app's subprocesses.
_LEFT_TO_THE_MASTER = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM)
_KEPT = ("lifeline-writer", "exit-hook")  # of an order's descriptors, those that stay here


def main() -> None:
    for number in (*_LEFT_TO_THE_MASTER, system.DUMP_SIGNAL):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    sock = socket.socket(fileno=int(sys.argv.pop()))
    sock.set_inheritable(False)
    channel = Channel(sock)
    channel.send({"op": "hello", "protocol": PROTOCOL, "path": sys.path[:-1]})
    if likely := sys.argv.pop():
        with suppress(Exception):  # If it is wanted after all, its failure is reported then.
            importlib.import_module(likely)
    while not (messages := channel.wait_messages()):
        if channel.ended:
            return
    with _reporting_failure(channel):
        template = Template(channel, messages[0])
        if template.settings.preload:
            template.preload_and_serve(messages[0]["pools"])
    template.serve()


@contextmanager
def _reporting_failure(channel: Channel) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        exits.flush_streams()  # The master kills a template that has failed.
        channel.send({"op": "failed", "cause": loading.describe(error)})
        channel.wait_sent()
        exits.end(1)


def _check_access(user: str) -> None:
    """An import reports a directory that it may not read as a missing module."""
    places = dict.fromkeys((os.getcwd(), sys.prefix, sys.base_prefix))
    if closed := [each for each in places if not os.access(each, os.R_OK | os.X_OK)]:
        log.logger.warning(
            "%s (--user) may not read %s, so imports from there will fail.", user, " or ".join(closed)
        )


def _measure_coverage(options: dict[str, Any]) -> None:
    """Each worker saves a data file of its own as it exits."""
    import coverage

    if not coverage.Coverage.current():  # Its own settings may have started it in every subprocess.
        measurement = coverage.Coverage(data_suffix=True, auto_data=True, **options)
        measurement.set_option("run:disable_warnings", ["no-data-collected", "module-not-imported"])
        measurement.start()


class _Worker(NamedTuple):
    order: Message
    fds: dict[str, int]  # those in _KEPT


class Template:
    """It has one thread, and without --preload has run none of the user's code, so a fork of it is always safe."""

    def __init__(self, channel: Channel, setup: Message) -> None:
        self._channel = channel
        self._workers: dict[int, _Worker] = {}  # by pid
        self._hooks: set[int] = set()  # the pids of exit hooks that are running
        self._orders: list[Message] = []  # received, and yet to be carried out
        self._listeners: dict[int, socket.socket] = {}  # by inode
        self._lifeline, sources, dump = setup["fds"]
        descriptors.raise_limit()  # The master may have launched us before it raised its own.
        system.arm_lifeline(self._lifeline)
        faulthandler.enable(dump)
        faulthandler.register(system.DUMP_SIGNAL, dump)
        os.environ.update(setup["env"])
        self.settings = settings = Settings.from_message(setup["settings"])
        log.configure("template", settings.log_format, settings.log_level)
        system.set_title("template")
        self._entries: dict[str, Any] = {name: importlib.import_module(name) for name, _ in setup["pools"]}
        for entry in self._entries.values():
            if hasattr(entry, "prepare"):
                entry.prepare(settings)
        # Later, --user may be unable to read these, and the app's modules may shadow what they import.
        for wanted, name in ((settings.hooks, "hooks"), (settings.preload, "fork_safety")):
            if wanted:
                importlib.import_module(f"prefork.worker.{name}")
        system.Identity.look_up(settings.user, settings.group).assume()
        if settings.user and any(app for _, app in setup["pools"]):
            _check_access(settings.user)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # A worker that is killed cannot flush.
        if options := setup["program"]["coverage"]:
            _measure_coverage(options)
        main_module.install(setup["program"])
        self._own_files = OwnFiles()
        pinning.install(sources)

    def preload_and_serve(self, pools: list[tuple[str, str | None]]) -> NoReturn:
        from prefork.worker.fork_safety import Inspection

        def proceed() -> NoReturn:
            with _reporting_failure(self._channel):
                for name, spec in pools:
                    if spec:
                        app = getattr(self._entries[name], "load", loading.load)(spec)
                        if hasattr(self._entries[name], "preloaded"):
                            self._entries[name].preloaded(app, self.settings)
                inspection.conclude(self.settings.preload_allow)
            exits.remember_files()
            self.serve()

        inspection = Inspection()
        if any(spec == main_module.NAME for _, spec in pools):
            main_module.run_until_offer(proceed)
        proceed()

    def serve(self) -> NoReturn:
        gc.freeze()  # or a worker's first collection would write to every page that it shares
        system.arm_lifeline(self._lifeline, armed=False)
        self._wake, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._on_sigchld = signal.signal(signal.SIGCHLD, lambda *_: None)  # perhaps a preloaded app's
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        channel = self._channel
        channel.send({"op": "ready"})
        while not channel.ended:
            poll = select.poll()
            poll.register(self._wake, select.POLLIN)
            poll.register(channel.sock, select.POLLIN | (select.POLLOUT if channel.unsent else 0))
            if any(fd == self._wake for fd, _ in poll.poll()):
                os.read(self._wake, 4096)
            channel.flush()
            self._orders += channel.receive()
            while self._orders:
                self._start_worker(self._orders.pop(0))
            if self._workers:  # Not sooner, or the first of them would wait for it.
                self._own_files.copy()
            self._reap()
        self._free_ports()
        self._outlive_workers()

    # Forking

    def _start_worker(self, order: Message) -> None:
        fds = dict(zip(order["names"], order.pop("fds", ()), strict=False))
        try:
            if len(fds) < len(order["names"]):
                raise OSError(0, "Too many open files")
            self._keep_listeners(fds)
            pid = self._fork()
        except OSError as error:
            cause = f"Cannot fork: {error.strerror}."
            self._channel.send({"op": "unborn", "id": order["id"], "cause": cause})
        else:
            kept = {name: fds.pop(name) for name in _KEPT if name in fds}
            if not pid:
                descriptors.close_all(kept.values())
                life.live(self._entries[order["entry"]], self.settings, order, fds)
            self._workers[pid] = _Worker(order, kept)
            self._channel.send({"op": "forked", "id": order["id"], "pid": pid})
        descriptors.close_all(fds.values())

    def _fork(self) -> int:
        exits.flush_streams()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            if not (pid := os.fork()):
                self._become_child()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid

    def _become_child(self) -> None:
        """Close-on-exec does nothing at a fork, and a copy kept here would hide another's end-of-file."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, self._on_sigchld or signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._channel.close()
        for listener in self._listeners.values():
            listener.close()
        descriptors.close_all((self._lifeline, self._wake, self._waker))
        descriptors.close_all(fd for worker in self._workers.values() for fd in worker.fds.values())
        descriptors.close_all(fd for order in self._orders for fd in order.get("fds", ()))

    # Exits

    def _reap(self) -> None:
        for pid in list(self._workers):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                order, fds = self._workers.pop(pid)
                code = os.waitstatus_to_exitcode(status)
                os.close(fds.pop("lifeline-writer"))
                if "exit-hook" in fds:  # First, since the last worker's exit makes the master kill us.
                    self._start_exit_hook(order, pid, system.ExitStatus.from_returncode(code))
                descriptors.close_all(fds.values())
                self._channel.send({"op": "exit", "id": order["id"], "code": code})
        for pid in list(self._hooks):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self._hooks.remove(pid)
                if code := os.waitstatus_to_exitcode(status):
                    how = system.ExitStatus.from_returncode(code)
                    log.logger.error(
                        "on_worker_exit %s.", "took too long" if code == -signal.SIGALRM else how
                    )

    def _start_exit_hook(self, order: Message, pid: int, status: system.ExitStatus) -> None:
        from prefork.worker import hooks

        worker = hooks.ExitedWorker(
            order["id"], pid, order["slot"], order["kind"], status.code, status.signal
        )
        try:
            hook = self._fork()
        except OSError as error:
            return log.logger.error("Cannot fork to call on_worker_exit: %s.", error.strerror)
        if not hook:
            os.environ.update(order["env"])
            hooks.run_exit_hook(worker, self.settings)
        self._hooks.add(hook)

    # If the master dies

    def _keep_listeners(self, fds: dict[str, int]) -> None:
        """Not those that the master inherited: their owner holds them open for the next master."""
        if system.SHUTDOWN_ENDS_LISTENING and not any(
            each.startswith("fd:") for each in (*self.settings.bind, *self.settings.http_bind)
        ):
            for name, fd in fds.items():
                if name.startswith("listener") and (inode := os.fstat(fd).st_ino) not in self._listeners:
                    self._listeners[inode] = descriptors.wrap(os.dup(fd))

    def _free_ports(self) -> None:
        """A busy worker would not close its copy for a long time, but `shutdown` acts on every copy."""
        for listener in self._listeners.values():
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RD)

    def _outlive_workers(self) -> NoReturn:
        """They drain, and those that are left at the deadline are killed."""
        for pid in self._workers:
            system.send_signal(pid, signal.SIGTERM)
        self._wait_for_workers(self.settings.graceful_timeout)
        for pid, worker in self._workers.items():
            system.send_signal(-pid if worker.order["own_group"] else pid, signal.SIGKILL)
        self._wait_for_workers(1)
        exits.end(0)

    def _wait_for_workers(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        poll = select.poll()
        poll.register(self._wake, select.POLLIN)
        self._reap()
        while self._workers and (left := deadline - monotonic()) > 0:
            if poll.poll(left * 1000):
                os.read(self._wake, 4096)
            self._reap()
