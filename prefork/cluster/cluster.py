"""`Cluster`: requests go to the supervisor through the agenda, and its events come back as Node's."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from time import monotonic
from typing import Any, NamedTuple, Self

from prefork.cluster.agenda import Agenda, MasterEmitter, Timer
from prefork.cluster.worker import Member, Worker, check_timeout
from prefork.config.settings import DECLARATIONS
from prefork.config.values import MAX_WORKERS
from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process.channel import codec
from prefork.process.system import ExitStatus
from prefork.supervisor.children import Child
from prefork.supervisor.master import Master
from prefork.supervisor.records import Release
from prefork.worker import main_module


class Address(NamedTuple):
    """Where a cluster listens. For a Unix socket, `host` is the path and `port` is None."""

    host: str
    port: int | None

    def __str__(self) -> str:
        if self.port is None:
            return f"unix:{self.host}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Cluster(MasterEmitter):
    """Workers that serve `app`, call `run`, run the queue `jobs`, or proxy for each `route`.

    The other keywords are the settings of the command line, as in `max_requests=1000`. Every method may be called
    before `run`, from a listener, and from any thread. Listeners and timers run on the master's one thread.
    """

    EVENTS = (*Worker.EVENTS, "started", "reloaded")

    def __init__(
        self, app: str | None = None, *, run: str | None = None, restart: bool = True, **settings: object
    ) -> None:
        if empty := settings.get("workers") == 0:
            settings["workers"] = 1
        command, given = _choose_command(app, run, settings)
        _refuse_idle_settings(command, given)
        master = Master(command, given, spell=str, restart=restart)
        if script := getattr(sys.modules["__main__"], "__file__", None):
            master.supervisor.program.extra_path.append(os.path.dirname(os.path.abspath(script)))
        if empty:
            policy = master.supervisor.policy
            policy.scale(master.supervisor.main_pool, 0)
            policy.ids = itertools.chain([1], policy.ids)  # The slot that has just gone never used its id.
        super().__init__()
        self._master = master
        self._supervisor = supervisor = master.supervisor
        self._agenda = Agenda(supervisor.reactor, self._settle)
        self._post = master.post
        self._post.on_letter_to_master = self._on_letter
        self._members: dict[int, Member] = {}
        self._unborn: set[Member] = set()  # from `fork`, with a slot but no process
        self._reloads: dict[Future[None], int] = {}  # each waits for the reload of this number
        self._started: Future[None] = Future()
        self._ended: Future[None] = Future()
        self._claim = threading.Lock()
        self._paused = empty
        self._in_background = False
        supervisor.on("fork", self._on_fork)
        supervisor.on("online", self._on_online)
        supervisor.on("disconnect", self._on_disconnect)
        supervisor.on("ready", self._on_ready)
        supervisor.on("exit", self._on_exit)
        supervisor.on("started", self._on_started)
        supervisor.on("reloaded", self._on_reloaded)

    # What there is

    @property
    def workers(self) -> dict[int, Worker]:
        """By id, the workers that have yet to exit. It is a copy."""
        return {each.id: each.worker for each in self._members.copy().values()}

    @property
    def addresses(self) -> list[Address]:
        """Where it listens while it runs, with the real port in place of 0."""
        return [Address(*each.endpoint()) for each in self._master.view.listeners if not self._ended.done()]

    @property
    def url(self) -> str:
        """The first address, as in http://127.0.0.1:8000."""
        if not self._master.view.listeners:
            raise PreforkError("This cluster has no address: it has not started, or does not serve HTTP.")
        return self._master.view.listeners[0].url(bool(self._supervisor.settings.certfile))

    # Requests

    def fork(self, env: Mapping[str, object] | None = None) -> Worker:
        """Add a worker, with `env` added to its environment and to that of its replacements."""
        variables = {name: str(value) for name, value in (env or {}).items()}
        for name, value in variables.items():
            if not name or "=" in name or "\0" in name + value:
                raise PreforkError(f"{name!r} cannot be set to {value!r} in the environment.")
        policy = self._supervisor.policy
        member = self._member(next(policy.ids))

        def add() -> None:
            self._paused = False
            policy.add_slot(self._supervisor.main_pool, variables, member.id)
            self._unborn.add(member)

        self._agenda.add(add)
        if self._ended.done():
            self._forget(member)
        return member.worker

    def scale(self, workers: int) -> None:
        """Start or drain workers until there are this many. With 0 the master stays, and connections wait."""
        if not (isinstance(workers, int) and 0 <= workers <= MAX_WORKERS):
            raise PreforkError(
                f"The number of workers is from 0 to {MAX_WORKERS}, and cannot be {workers!r}."
            )

        def scale() -> None:
            self._paused = not workers
            self._supervisor.scale(workers)

        self._agenda.add(scale)

    def reload(self) -> Future[None]:
        """Replace each worker by one with the latest code. The future raises PreforkError if that was undone."""
        outcome: Future[None] = Future()
        outcome.set_running_or_notify_cancel()
        self._reloads[outcome] = sys.maxsize

        def reload() -> None:
            self._reloads[outcome] = self._supervisor.reloads + 1
            self._supervisor.reload()

        self._agenda.add(reload)
        if self._ended.done():
            self._end_reloads(sys.maxsize, "The cluster has stopped.")
        return outcome

    def broadcast(self, message: Any) -> None:
        """Send a JSON message to every worker; or to none, with PreforkError, if one has too much unread."""
        self._post.broadcast(message)

    def disconnect(self, timeout: float | None = None) -> None:
        """Let every worker finish its work, and stop. What is left after `timeout` seconds is killed."""
        check_timeout(timeout)
        supervisor = self._supervisor

        def drain() -> None:
            for record in supervisor.policy.workers.values():
                if not record.pool.auxiliary:
                    supervisor.policy.disconnect(record, monotonic(), timeout)

        def stop() -> None:
            if supervisor.policy.stopping:
                drain()
            else:
                supervisor.on("stopping", drain)  # It may have to leave a registry first.
                supervisor.stop()

        self._agenda.add(stop)

    def after(self, seconds: float, function: Callable[[], object]) -> Timer:
        """Call `function` once. The master stays for it, even with no worker left."""
        return Timer(self._agenda, seconds, function, repeats=False)

    def every(self, seconds: float, function: Callable[[], object]) -> Timer:
        """Call `function` again and again."""
        return Timer(self._agenda, seconds, function, repeats=True)

    # Running

    def run(self) -> None:
        """Supervise until stopped, or until no worker is left or due. Raises PreforkError if it cannot start."""
        self._take_claim()
        self._supervise()
        self._ended.result()

    def start(self) -> Self:
        """Run on a thread of its own, and return once every worker is ready."""
        self._take_claim()
        self._in_background = True
        threading.Thread(target=self._supervise, name="prefork-master", daemon=True).start()
        if self._ended in wait((self._started, self._ended), return_when="FIRST_COMPLETED").done:
            self._ended.result()
        return self

    def wait(self, timeout: float | None = None) -> None:
        """After `start`, wait as `run` does. Raises TimeoutError after `timeout` seconds."""
        if not self._claim.locked():
            raise PreforkError("This cluster has not been started. Call `start` first, or `run` alone.")
        self._in_background = False
        self._agenda.add(self._settle)
        self._ended.result(timeout)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.disconnect()
        self.wait()

    def _take_claim(self) -> None:
        main_module.refuse_second_master("cluster.run()")
        if not self._claim.acquire(blocking=False):
            raise PreforkError("A cluster runs only once. Make a new one.")

    def _supervise(self) -> None:
        failure = None
        try:
            self._agenda.carry_out()
            self._master.run()
        except BaseException as error:
            failure = error
        for member in list(self._members.values()):
            self._forget(member)
        if failure:
            self._ended.set_exception(failure)
        else:
            self._ended.set_result(None)
        self._end_reloads(sys.maxsize, "The cluster has stopped.")

    def _settle(self) -> None:
        policy = self._supervisor.policy
        timed = any(not (each.repeats and self._master.restart) for each in self._agenda.timers)
        policy.keep_up(timed or self._paused or self._in_background)
        due = set() if policy.stopping else {slot.reserved_id for slot in policy.slots}
        for member in [each for each in self._unborn if each.record or each.id not in due]:
            self._unborn.remove(member)
            if not member.record and member.id not in policy.workers:
                self._forget(member)

    # Events

    def _member(self, worker_id: int) -> Member:
        new = Member(worker_id, self._supervisor, self._agenda, self._post.open(worker_id))
        return self._members.setdefault(worker_id, new)

    def _forget(self, member: Member) -> None:
        member.die()
        self._members.pop(member.id, None)
        self._post.close(member.id)

    def _tell(self, event: str, member: Member, *arguments: object) -> None:
        """Requests are carried out at once: an "exit" listener's `fork` must count before the master gives up."""
        member.emit(event, *arguments)
        self._emit(event, member.worker, *arguments)
        self._agenda.carry_out()

    def _on_fork(self, child: Child) -> None:
        if not child.record.pool.auxiliary:
            member = self._member(child.id)
            member.child, member.record = child, child.record
            # A program that replaces its workers by itself also decides when they get new code.
            child.order["unpinned"] = member in self._unborn and not self._master.restart

    def _on_online(self, child: Child) -> None:
        if member := self._members.get(child.id):
            member.come_online()
            self._tell("fork", member)  # Only now has it a pid.
            self._tell("online", member)

    def _on_ready(self, child: Child) -> None:
        if member := self._members.get(child.id):
            for address in self.addresses if member.worker.kind == "http" else ():
                self._tell("listening", member, address)
            self._tell("ready", member)

    def _on_letter(self, child: Child, body: bytes) -> None:
        if member := self._members.get(child.id):
            try:
                message = codec.decode(body)
            except (ValueError, RecursionError) as error:
                return logger.error("A message from worker %d cannot be read: %s.", child.id, error)
            member.emit("message", message)
            self._emit("message", member.worker, message)

    def _on_disconnect(self, child: Child) -> None:
        if member := self._members.get(child.id):
            if not member.online:
                member.come_online()
                self._tell("fork", member)
            member.connected = False
            self._tell("disconnect", member)

    def _on_exit(self, child: Child, status: ExitStatus) -> None:
        if member := self._members.get(child.id):
            self._forget(member)
            self._tell("exit", member, status.code, status.signal)

    def _on_started(self) -> None:
        self._emit("started")
        self._started.set_result(None)

    def _on_reloaded(self, _release: Release, failure: str | None) -> None:
        self._emit("reloaded", failure)
        self._end_reloads(self._supervisor.reloads, failure)

    def _end_reloads(self, number: int, failure: str | None) -> None:
        for outcome, awaited in list(self._reloads.items()):
            if awaited <= number and self._reloads.pop(outcome, 0):
                if failure:
                    outcome.set_exception(PreforkError(failure))
                else:
                    outcome.set_result(None)


def _choose_command(
    app: str | None, run: str | None, settings: dict[str, object]
) -> tuple[str, dict[str, object]]:
    if sum(bool(each) for each in (app, run, settings.get("route"))) > 1:
        raise PreforkError("Give only one of an app, run= and route=.")
    target = app or run or settings.get("jobs") or settings.get("route")
    if not target:
        raise PreforkError("Say what to run, as in Cluster('app:handler') or Cluster(run='mailer:main').")
    if not isinstance(target, str | list | tuple):
        raise PreforkError(
            f"Workers import what they run, so name it as 'MODULE:NAME' in place of {target!r}."
        )
    if run:
        return "run", settings | {"app": run}
    if settings.get("route"):
        return "proxy", settings
    if not app and settings.get("jobs"):
        return "work", settings | {"app": settings["jobs"], "jobs": None}
    return "serve", settings | {"app": app}


def _refuse_idle_settings(command: str, given: Mapping[str, object]) -> None:
    """The command line has no flag that does nothing, so here there is no such keyword."""
    doing = {
        "serve": "serves an app",
        "work": "only runs jobs",
        "proxy": "is a proxy",
        "run": "runs a function",
    }
    like = "work" if command == "run" else command
    for name, value in given.items():
        declared = DECLARATIONS.get(name)
        if value is not None and declared and declared.commands and like not in declared.commands:
            raise PreforkError(
                f"The setting '{name}' has no effect on a cluster that {doing[command]}. Drop it."
            )
