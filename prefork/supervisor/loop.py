"""The master's loop: it turns what processes say into events for the policy, and the policy's actions into deeds.

Everything else in the master listens, with `on`:

    fork(child)        its `order` and `fds` can still be added to
    online(child)      it has a pid
    ready(child)       it has been told to begin
    draining(child)
    op:NAME(child, message)    a message that the loop does not know
    disconnect(child)  its channel has closed; always before its exit
    exit(child, status)        its scoreboard can still be read
    decided(release, failure or None)    just before `reloaded`, for what must be done before that is announced

    started()
    rereading()        a reload has begun; reloading(release) and reloaded(release, failure or None) follow
    stop-requested()   the server serves as usual until stopping(), and stopped() is the last event of all
    waiting(news)      a reload or a stop is taking a while
"""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from prefork.config import Settings
from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process import descriptors
from prefork.process.channel import Message
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import BUSY_SINCE
from prefork.process.system import ExitStatus
from prefork.supervisor import headroom
from prefork.supervisor import records as r
from prefork.supervisor.children import Child
from prefork.supervisor.policy import Policy
from prefork.supervisor.program import Program
from prefork.supervisor.releases import Prepared, Releases, lasting_part
from prefork.supervisor.templates import Place, Template

_LONGEST_SLEEP = 1.0
_SUSPENDED = 1.0  # a turn that is this much late means that the master itself was not running
_LAST_START = 5.0  # how long a stop waits for a worker, if requests are waiting and there is none
_RECHECK = 0.02
_SUPERSEDED = "The files have changed again."


class Supervisor:
    """Runs the policy against real processes. Only `reactor.call_from_thread` may be used from another thread."""

    def __init__(self, releases: Releases, first: Prepared) -> None:
        self.reactor = Reactor()
        self.policy = Policy(first.release, headroom.for_worker, lasting_part(first.release))
        self.children: dict[int, Child] = {}
        self.templates: dict[r.Release, Template] = {}
        self.place = releases.place
        self.program = Program(self.place.directory)
        self.descriptor_limit = descriptors.raise_limit()
        self.resumed_at = 0.0  # when the master last found that it had been suspended
        self.stop_requested = False
        self.stop_delayed_by = ""  # what a stop that has been requested is waiting for before it begins
        self.reloads = 0  # begun so far
        self.rereading = False  # the first part of a reload, before the policy hears of it
        # A graceful stop begins when this calls its argument. Until then the server serves as usual.
        self.before_stop: Callable[[Callable[[], object]], object] = lambda proceed: proceed()
        # The workers are told to stop when this calls its argument, after that and --drain-delay.
        self.before_drain: Callable[[Callable[[], object]], object] = lambda proceed: proceed()
        self._winding_down = False  # it has been called
        # Each says whether work is waiting with no worker to do it.
        self.stranded: list[Callable[[], bool]] = []
        self.releases = releases
        self._reload_wanted = self._stop_announced = False
        self._failure: str | None = None
        self._listeners: dict[str, list[Callable[..., object]]] = defaultdict(list)
        for release in self.policy.releases:
            self._add_template(release, first.place)

    @property
    def settings(self) -> Settings:
        return self.policy.current.settings

    @property
    def main_pool(self) -> str:
        return next(iter(self.policy.current.pools))

    @property
    def reloading(self) -> bool:
        return self.rereading or self.policy.reloading

    def on(self, event: str, listener: Callable[..., object]) -> None:
        self._listeners[event].append(listener)

    def emit(self, event: str, *arguments: Any) -> None:
        for listener in list(self._listeners[event]):
            listener(*arguments)

    # Requests. For the rest, call the policy: the loop steps it after whatever changed it.

    def reload(self, supersede: bool = False) -> None:
        """Any that arrive during a reload, or before the first start is complete, become one that runs after it.

        With `supersede`, the reload that is under way is given up: its code may never finish loading.
        """
        self._reload_wanted = True
        if supersede:
            self.policy.abandon_reload(monotonic(), _SUPERSEDED)

    def scale(self, size: int, pool: str | None = None) -> None:
        pool = pool or self.main_pool
        if size != (before := self.policy.size(pool)):
            logger.info("Scaling from %d to %d %ss.", before, size, self.policy.current.pools[pool].label)
            self.policy.scale(pool, size)

    def stop(self, at_once: bool = False) -> None:
        first, self.stop_requested = not self.stop_requested, True
        if at_once:
            self._begin_stop(at_once)
        elif first:
            self.emit("stop-requested")
            self.stop_delayed_by = "the registry to withdraw this server"
            self.before_stop(self._stop_after_delay)

    def _stop_after_delay(self) -> None:
        self.stop_delayed_by = ""
        if self.settings.drain_delay and self.policy.started:
            logger.info("Stopping in %gs (--drain-delay).", self.settings.drain_delay)
            self.reactor.call_later(self.settings.drain_delay, self._stop_when_staffed)
        else:
            self._stop_when_staffed()

    def _stop_when_staffed(self, deadline: float | None = None) -> None:
        """A stop kills the workers that are starting, so first let one start if only it could serve what waits."""
        deadline = deadline or monotonic() + min(_LAST_START, self.settings.graceful_timeout)
        if self.policy.started and monotonic() < deadline and any(each() for each in self.stranded):
            self.stop_delayed_by = "a worker to start, and answer the requests that have arrived"
            self.reactor.call_later(_RECHECK, partial(self._stop_when_staffed, deadline))
        else:
            self._winding_down = True
            self.before_drain(self._begin_stop)

    def _begin_stop(self, at_once: bool = False) -> None:
        self.stop_delayed_by = ""
        if at_once or not self.policy.stopping:
            logger.info("Stopping at once." if at_once else "Stopping.")
        self._announce_stop()
        self.policy.stop(monotonic(), at_once)

    def _announce_stop(self) -> None:
        if not self._stop_announced:
            self._stop_announced = True
            self.emit("stopping")

    # The loop

    def run(self) -> None:
        """Supervise until the server stops. Raises PreforkError if it could not start."""
        try:
            while True:
                self._reconcile()
                if self.policy.done:
                    break
                self._wait()
        finally:
            for child in self.children.values():
                child.kill()
                child.close()
            for template in self.templates.values():
                template.close()
            self.close()
        if self._failure:
            raise PreforkError(self._failure)

    def close(self) -> None:
        self.emit("stopped")
        self.reactor.close()

    def _wait(self) -> None:
        """Turn the reactor until the policy may have something to do. Lending alone never gives it anything."""
        now = monotonic()
        deadline, seen = self.policy.next_deadline(now), self.policy.changes
        while now < deadline and seen == self.policy.changes and not self._can_reload():
            limit = min(deadline - now, _LONGEST_SLEEP)
            self.reactor.turn(limit)
            now, before = monotonic(), now
            if (late := now - before - limit) > _SUSPENDED:
                self.resumed_at = now
                self.policy.postpone(late)

    def _can_reload(self) -> bool:
        policy = self.policy
        return self._reload_wanted and policy.started and not (self.reloading or self.stop_requested)

    def _reconcile(self) -> None:
        while not self.policy.done:
            if self._can_reload():
                self._begin_reload()
            seen = self.policy.changes
            actions = self.policy.step(monotonic())
            if self.policy.stopping:  # It may have decided so itself.
                self._announce_stop()
            for action in actions:
                self._perform(action)
            if not actions and seen == self.policy.changes:
                return

    # Reloading

    def _begin_reload(self) -> None:
        self._reload_wanted, self.rereading = False, True
        self.reloads += 1
        self.emit("rereading")
        self.releases.prepare_next(self.policy.current, self.reactor, self._on_prepared)

    def _on_prepared(self, prepared: Prepared) -> None:
        self.rereading = False
        release, place, failure = prepared
        if failure := failure or self._obstacle_to(release):
            self.emit("reloading", release)
            return self._perform(r.Reloaded(release, failure))
        logger.info("Reloading.")
        if release.needs_restart:
            logger.warning("Only a restart can change %s.", ", ".join(release.needs_restart))
        self._add_template(release, place)
        self.policy.reload(release)
        self.emit("reloading", release)

    def _obstacle_to(self, release: r.Release) -> str | None:
        if self.policy.stopping:
            return "The server is stopping."
        if changed := release.pools.keys() ^ self.policy.current.pools.keys():
            return f"Only a restart can add or remove a pool: {', '.join(sorted(changed))}."
        running = self.templates[self.policy.current].process
        if running and release.settings.preload and release.settings.max_surge is None:
            return headroom.lacking_for_template(running.pid)
        return None

    # Actions

    def _add_template(self, release: r.Release, place: Place) -> None:
        self.templates[release] = Template(self.reactor, release, place, self.program)

    def _perform(self, action: r.Action) -> None:
        match action:
            case r.StartTemplate(release):
                self._start_template(self.templates[release])
            case r.StopTemplate(release) if release in self.policy.releases:
                self.templates[release].stop()
            case r.StopTemplate(release) if release in self.templates:
                self.templates.pop(release).close()
            case r.Spawn(worker):
                self._spawn(worker)
            case r.Drain(worker) if child := self.children.get(worker.id):
                child.drain(final=self.policy.stopping or (self._winding_down and worker.pool.lasting))
                self.emit("draining", child)
            case r.Kill(worker, why) if child := self.children.get(worker.id):
                if why:
                    logger.warning("Killing %s (pid %s): %s.", worker.name, child.pid, why)
                child.kill()
            case r.Lost(worker, status, delay):
                _log_loss(worker, status, delay)
            case r.MakingRoom(worker):
                limit = "--max-surge leaves" if self.settings.max_surge is not None else "Memory has"
                logger.info("%s no room for another worker, so %s goes first.", limit, worker.name)
            case r.Started():
                self.emit("started")
            case r.Reloaded(release, failure):
                self.emit("decided", release, failure)
                if failure == _SUPERSEDED:
                    logger.debug("%s", failure)
                elif failure:
                    logger.error("The reload failed, and the old release goes on serving. %s", failure)
                else:
                    logger.info("Reloaded.")
                    if self.policy.lasting:  # The directory that it began in may be deleted now.
                        self.templates[self.policy.lasting].place = self.templates[release].place
                self.emit("reloaded", release, failure)
            case r.Exit(failure):
                self._failure = failure

    # Templates

    def _start_template(self, template: Template) -> None:
        try:
            template.start(
                partial(self._on_template_message, template), partial(self._on_template_exit, template)
            )
        except OSError as error:
            self._on_template_exit(template, f"Cannot start {template.place.python}: {error.strerror}.")

    def _on_template_message(self, template: Template, message: Message) -> None:
        if message["op"] == "ready":
            self.policy.on_template_ready(template.release)
        elif not (child := self.children.get(message["id"])):
            pass
        elif message["op"] == "forked":
            child.pid = child.record.pid = message["pid"]
            child.link.start()
            if child.record.phase is r.Phase.DYING:
                child.kill()
        elif message["op"] == "exit":
            self._bury(child, ExitStatus.from_returncode(message["code"]))
        else:
            child.record.complaint = message["cause"]
            self._bury(child, ExitStatus())

    def _on_template_exit(self, template: Template, cause: str) -> None:
        if self.policy.started and template.release in (self.policy.current, self.policy.lasting):
            logger.error("%s", cause)
        self.policy.on_template_exit(template.release, monotonic(), cause)
        for child in [each for each in self.children.values() if each.record.release is template.release]:
            child.orphaned = True
            if child.link.closed or not child.pid:
                child.kill()
                self._bury(child, ExitStatus())

    # Workers

    def _spawn(self, worker: r.WorkerRecord) -> None:
        child = None
        try:
            child = Child(self.reactor, worker, self.descriptor_limit, self._on_message, self._on_disconnect)
            child.order["unproven"] = worker.release is self.policy.candidate or not self.policy.started
            self.children[worker.id] = child
            self.emit("fork", child)
        except OSError as error:
            worker.complaint = f"Cannot start {worker.name}: {error.strerror}."
            if child:
                self._bury(child, ExitStatus())
            else:
                self.policy.on_exit(worker, ExitStatus(), monotonic())
        else:
            self.templates[worker.release].send(*child.take_order())

    def _on_message(self, child: Child, message: Message) -> None:
        worker = child.record
        match message["op"]:
            case "online":
                self.emit("online", child)
            case "ready":
                self.policy.on_ready(worker, monotonic())
                if worker.phase is r.Phase.READY:
                    child.send({"op": "go"})
                    self.emit("ready", child)
            case "failed":
                worker.complaint = message["cause"]
            case "log-lost":
                logger.warning(
                    "Dropped %d log lines of %s, which ended while standard error was not being read.",
                    message["count"],
                    worker.name,
                    extra={"fields": {"dropped": message["count"]}},
                )
            case "leaving":
                if worker.phase is r.Phase.READY:
                    logger.warning("%s (pid %s) is leaving unasked.", worker.name.capitalize(), child.pid)
                    self.policy.evict(worker, monotonic(), "exit")
            case op:
                self.emit(f"op:{op}", child, message)

    def _on_disconnect(self, child: Child) -> None:
        self.emit("disconnect", child)
        if child.orphaned and child.id in self.children:
            child.kill()
            self._bury(child, ExitStatus())

    def check_orphans(self) -> None:
        """An orphan's end shows as the end of its channel, unless a process that it forked holds that open."""
        for child in [each for each in self.children.values() if each.orphaned and each.pid]:
            try:
                os.kill(child.pid or 0, 0)
            except OSError:
                self._bury(child, ExitStatus())

    def _bury(self, child: Child, status: ExitStatus) -> None:
        worker = child.record
        child.orphaned = False
        child.link.finish()
        del self.children[child.id]
        worker.last_words = child.stacks()
        if worker.deliberate and worker.phase is r.Phase.DRAINING and (status.code or status.signal):
            details = f"\n{worker.last_words}".rstrip()
            logger.warning(
                "%s (pid %s) %s while draining.%s", worker.name.capitalize(), child.pid, status, details
            )
        blameless = bool(child.board.lanes[0].times[BUSY_SINCE] or child.board.handled)
        self.policy.on_exit(worker, status, monotonic(), blameless)
        self.emit("exit", child, status)
        child.close()


def _log_loss(worker: r.WorkerRecord, status: ExitStatus, delay: float | None) -> None:
    plan = "It is not replaced." if delay is None else f"Replacing it{f' in {delay:g}s' * bool(delay)}."
    details = "".join(f"\n{each}" for each in (worker.complaint, worker.last_words) if each)
    level = logger.info if status.clean and worker.was_ready else logger.error
    level("%s (pid %s) %s. %s%s", worker.name.capitalize(), worker.pid, status, plan, details)
