"""Every decision of the supervisor, as a state machine with no clock, process or socket of its own.

Events and requests only change the state. `step` then compares what is with what should be, and returns actions:

- An empty slot gets a worker of the current release, after a delay if its workers keep failing.
- A worker that is of the wrong release, or due for recycling, is replaced: one at a time, replacement first.
- A reload makes a new release the *candidate*, which becomes current once it fills every slot. If any part of it
  fails it is dropped, and its workers are then simply of the wrong release. That is the rollback.
- A *lasting* pool belongs to a release of its own, which no reload replaces.
- A pool outgrows its size only as far as --max-surge, or else memory, allows. A replacement that has no room waits
  for a draining worker to exit. If none is draining, the order is reversed: the old worker goes first.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from typing import Concatenate, ParamSpec, TypeVar

from prefork.process.system import ExitStatus
from prefork.supervisor import backoff
from prefork.supervisor.records import (
    Action,
    Drain,
    Exit,
    Kill,
    Lost,
    MakingRoom,
    Phase,
    Release,
    Reloaded,
    Slot,
    Spawn,
    Started,
    StartTemplate,
    StopTemplate,
    WorkerRecord,
)

LEAST_AUXILIARY_DRAIN = 3.0  # the keeper must settle the jobs of the workers that have just been killed

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _change(method: "Callable[Concatenate[Policy, _P], _R]") -> "Callable[Concatenate[Policy, _P], _R]":
    """Marks an event or a request: something after which `step` may have more to say."""

    def counted(self: "Policy", /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        self.changes += 1
        return method(self, *args, **kwargs)

    return counted


# Whether memory has room for another worker of this pool, beside these.
Headroom = Callable[[str, Collection[WorkerRecord]], bool]


class Policy:
    """The slots, workers and releases that there are, and what must happen next. It does none of it."""

    def __init__(self, release: Release, headroom: Headroom, lasting: Release | None = None) -> None:
        self.current = release
        self.candidate: Release | None = None
        self.lasting = lasting
        self.releases = [release, lasting] if lasting else [release]
        self.slots: list[Slot] = []
        self.workers: dict[int, WorkerRecord] = {}
        self.started = self.stopping = self.done = False
        self.changes = 0  # events and requests so far; while it stands still, `step` has nothing new to say
        self.full_pools: set[str] = set()  # those in which the last step found no room for a worker
        self._headroom = headroom
        self._hold = False  # see `keep_up`
        self._stepped = -math.inf  # when
        self._failure: str | None = None
        self._rollback: Reloaded | None = None  # a failed reload, to be reported once it has been undone
        self.ids: Iterator[int] = itertools.count(1)  # any thread may take one, for `add_slot`
        self._actions: list[Action] = []
        for pool in release.pools.values():
            self.scale(pool.name, pool.size)

    @property
    def reloading(self) -> bool:
        return bool(self.candidate or self._rollback)

    def size(self, pool: str) -> int:
        return sum(slot.pool == pool for slot in self.slots)

    # Requests

    @_change
    def reload(self, release: Release) -> None:
        assert self.started and not self.reloading and not self.stopping
        self.candidate = release
        self.releases.append(release)

    @_change
    def abandon_reload(self, now: float, cause: str) -> None:
        if self.candidate:
            self._on_release_failed(self.candidate, now, cause)

    @_change
    def add_slot(self, pool: str, env: dict[str, str] | None = None, first_id: int | None = None) -> Slot:
        taken = {slot.index for slot in self.slots if slot.pool == pool}
        index = next(each for each in itertools.count() if each not in taken)
        self.slots.append(slot := Slot(pool, index, env or {}, first_id or next(self.ids)))
        return slot

    @_change
    def scale(self, pool: str, size: int) -> None:
        for _ in range(size - self.size(pool)):
            self.add_slot(pool)
        for slot in sorted((each for each in self.slots if each.pool == pool), key=lambda s: s.index)[size:]:
            self._close(slot)

    @_change
    def disconnect(self, worker: WorkerRecord, now: float, timeout: float | None = None) -> None:
        """Drain a worker, and do not replace it. One that is starting may finish that, and so exit cleanly."""
        if worker.live:
            self._close(worker.slot)
        if worker.phase is not Phase.DYING:
            worker.deliberate, worker.cause = True, worker.cause or "disconnect"
            self._drain(worker, now, timeout)

    @_change
    def recycle(self, worker: WorkerRecord, cause: str) -> None:
        """Replace a worker when its turn comes. It works on until then."""
        if worker.phase is Phase.READY:
            worker.cause = worker.cause or cause

    @_change
    def evict(self, worker: WorkerRecord, now: float, cause: str, kill: bool = False) -> None:
        """Replace a worker at once, whether or not a replacement is ready."""
        if worker.live and not worker.pool.restart:
            self._close(worker.slot)
        worker.cause = cause
        if kill:
            self._kill(worker)
        elif worker.phase is Phase.READY:
            self._drain(worker, now)

    @_change
    def stop(self, now: float, at_once: bool = False) -> None:
        if self.reloading:
            release = self.candidate or (self._rollback.release if self._rollback else self.current)
            self._actions.append(Reloaded(release, "The server is stopping."))
            self.candidate = self._rollback = None
        first, self.stopping = not self.stopping, True
        for worker in self.workers.values():
            if at_once:
                worker.deliberate = True
                self._kill(worker)
            elif first and worker.phase is Phase.DRAINING:
                self._drain(worker, now)  # A patient one now has a deadline too.

    @_change
    def keep_up(self, hold: bool) -> None:
        """Whether to stay although no worker is left or due."""
        self._hold = hold

    @_change
    def postpone(self, seconds: float) -> None:
        """The master was suspended, perhaps with everything else, so that time counts against nobody."""
        for worker in self.workers.values():
            worker.deadline += seconds
        for release in self.releases:
            release.deadline += seconds

    # Events

    @_change
    def on_template_ready(self, release: Release) -> None:
        release.phase, release.deadline, release.failures = Phase.READY, math.inf, 0

    @_change
    def on_template_exit(self, release: Release, now: float, cause: str) -> None:
        booting, release.phase, release.deadline = release.phase is Phase.STARTING, None, math.inf
        if booting:
            backoff.after_failed_start(release, now)
        if booting or release is self.candidate:
            self._on_release_failed(release, now, cause)

    @_change
    def on_ready(self, worker: WorkerRecord, now: float) -> None:
        if worker.phase is not Phase.STARTING:
            return
        worker.phase, worker.was_ready, worker.born, worker.deadline = Phase.READY, True, now, math.inf
        for other in self.workers.values():
            if other.slot is worker.slot and other.id < worker.id:
                self._dismiss(other, now, "reload")

    @_change
    def on_exit(self, worker: WorkerRecord, status: ExitStatus, now: float, blameless: bool = False) -> None:
        """`blameless` says that a crash was its work's fault, and is no reason to delay its replacement."""
        del self.workers[worker.id]
        if worker.deliberate or (worker.was_ready and not worker.live):
            return  # It had been dealt with when it was told to go.
        slot, restart, delay = worker.slot, worker.pool.restart, 0.0
        if worker.was_ready and (not restart or (status.clean and not worker.killed)):
            self._close(slot)
        elif not worker.killed:
            worker.cause = "crash" if worker.was_ready else "boot"
            unproven = worker.release is self.candidate or not (worker.was_ready or self.started)
            if unproven or not worker.was_ready:
                self._on_release_failed(worker.release, now, _obituary(worker, status))
            if unproven:
                return  # The failure of the reload, or of the first start, says it all.
            delay = backoff.after_exit(worker, now, blameless)
        if not (restart or any(each.slot is slot and each.live for each in self.workers.values())):
            self._close(slot)
        self._actions.append(Lost(worker, status, delay if slot in self.slots else None))

    def _on_release_failed(self, release: Release, now: float, cause: str) -> None:
        if release is self.candidate:
            self.candidate, self._rollback = None, Reloaded(release, cause)
        elif not self.started:
            self._failure = self._failure or cause
            self.stop(now)
        elif self._rollback and release is self.current:
            failure = f"{self._rollback.failure}\nThe old release cannot start either:\n{cause}"
            self._actions.append(Reloaded(self._rollback.release, failure))
            self._rollback = None

    # Reconciling

    def step(self, now: float) -> list[Action]:
        self._stepped = now
        if not self.done:
            self._enforce_deadlines(now)
            self._dismiss_unwanted(now)
            if not self.stopping:
                self._conclude()
                self._dismiss_unwanted(now)
                self._fill_and_replace(now)
            self._retire_releases()
            self._exit_if_empty(now)
        actions, self._actions = self._actions, []
        return actions

    def next_deadline(self, now: float) -> float:
        """When `step` should be called, if nothing happens before."""
        times = [each.deadline for each in self.workers.values()] + [slot.not_before for slot in self.slots]
        times += [time for each in self.releases for time in (each.deadline, each.not_before)]
        return max(now, min((time for time in times if time > self._stepped), default=math.inf))

    def _enforce_deadlines(self, now: float) -> None:
        for worker in self.workers.values():
            if worker.deadline <= now and worker.phase is Phase.STARTING:
                limit = worker.release.settings.boot_timeout
                worker.complaint = (
                    f"{worker.name.capitalize()} was not ready after {limit:g}s (--boot-timeout)."
                )
                self._kill(worker)
            elif worker.deadline <= now:
                self._kill(worker, "it has not drained in time (--graceful-timeout)")
        for release in self.releases:
            if release.deadline <= now:
                self._actions.append(StopTemplate(release))
                limit = release.settings.boot_timeout
                self.on_template_exit(
                    release, now, f"The app had not loaded after {limit:g}s (--boot-timeout)."
                )

    def _dismiss_unwanted(self, now: float) -> None:
        others_left = any(not each.pool.auxiliary for each in self.workers.values())
        slots = set(self.slots)
        for worker in self.workers.values():
            if not worker.live:
                continue
            if self.stopping and not (worker.pool.auxiliary and others_left):
                self._dismiss(worker, now, "stop")
            elif worker.slot not in slots:
                self._dismiss(worker, now, "scale")
            elif worker.phase is Phase.STARTING and worker.release not in self._wanted():
                self._dismiss(worker, now, "reload")

    def _conclude(self) -> None:
        def fills_every_slot(release: Release) -> bool:
            ready = {w.slot for w in self.workers.values() if w.phase is Phase.READY and w.release is release}
            own = (slot for slot in self.slots if self._lasts(slot) == (release is self.lasting))
            return release.phase is Phase.READY and ready.issuperset(own)

        if not self.started and all(map(fills_every_slot, self._wanted())):
            self.started = True
            self._actions.append(Started())
        elif (release := self.candidate) and fills_every_slot(release):
            for name, pool in release.pools.items():
                if pool.size != self.current.pools[name].size:
                    self.scale(name, pool.size)
            self.current, self.candidate = release, None
            self._actions.append(Reloaded(release, None))
        elif self._rollback and not any(
            w.live and w.release not in self._wanted() for w in self.workers.values()
        ):
            self._actions.append(self._rollback)
            self._rollback = None

    def _fill_and_replace(self, now: float) -> None:
        target, occupants = self.candidate or self.current, self._occupants()
        replacing = any(
            not worker.was_ready and worker.release is target and (self.candidate or len(workers) > 1)
            for workers in occupants.values()
            for worker in workers
        )
        if not self.started or self.candidate:
            self._has_template(target, now)
        if self.lasting:  # No reload will bring it a new one, and a front that dies must not wait for one.
            self._has_template(self.lasting, now)
        self.full_pools.clear()
        # The empty slots come first: the reload may be the cure for whatever emptied them.
        for slot, workers in sorted(occupants.items(), key=lambda each: len(each[1])):
            vacant = not workers and slot.not_before <= now
            if self.lasting and self._lasts(slot):
                if vacant and self._has_template(self.lasting, now):
                    self._spawn(slot, self.lasting, now)
            elif (
                not replacing
                and self._wants_replacement(slot, workers, now)
                and self._has_template(target, now)
            ):
                replacing = self._replace(slot, workers, target, now)
            elif vacant and self._has_template(self.current, now) and self._has_room(slot.pool):
                self._spawn(slot, self.current, now)

    def _wanted(self) -> list[Release]:
        return [each for each in (self.current, self.candidate, self.lasting) if each]

    def _lasts(self, slot: Slot) -> bool:
        return self.lasting is not None and slot.pool in self.lasting.pools

    def _replace(self, slot: Slot, workers: list[WorkerRecord], release: Release, now: float) -> bool:
        """Begin to, unless room must first be waited for."""
        if self._has_room(slot.pool):
            self._spawn(slot, release, now)
        elif workers and all(each.phase is Phase.READY for each in self._workers_of(slot.pool)):
            self._actions.append(MakingRoom(workers[0]))  # No exit is coming that would make any.
            self._dismiss(workers[0], now, "reload")
        else:
            return False
        return True

    def _occupants(self) -> dict[Slot, list[WorkerRecord]]:
        occupants: dict[Slot, list[WorkerRecord]] = {slot: [] for slot in self.slots}
        for worker in self.workers.values():
            # One that has been killed for being slow to start keeps its place until its exit is judged.
            if worker.slot in occupants and (worker.live or not (worker.was_ready or worker.deliberate)):
                occupants[worker.slot].append(worker)
        return occupants

    def _wants_replacement(self, slot: Slot, workers: list[WorkerRecord], now: float) -> bool:
        if self.candidate:
            return all(worker.release is not self.candidate for worker in workers)
        outdated = all(worker.release is not self.current for worker in workers)
        worn = all(worker.cause for worker in workers)
        return bool(workers) and slot.not_before <= now and (outdated or worn)

    def _workers_of(self, pool: str) -> list[WorkerRecord]:
        return [worker for worker in self.workers.values() if worker.slot.pool == pool]

    def _has_room(self, pool: str) -> bool:
        """Every process counts, even one that is dying. A pool may always grow to its own size."""
        surge = len(self._workers_of(pool)) + 1 - self.size(pool)
        limit = (self.candidate or self.current).settings.max_surge
        if surge <= (limit or 0):
            return True
        if limit is None and pool not in self.full_pools and self._headroom(pool, self.workers.values()):
            return True
        self.full_pools.add(pool)
        return False

    def _has_template(self, release: Release, now: float) -> bool:
        if release.phase is None and release.not_before <= now:
            release.phase, release.deadline = Phase.STARTING, now + release.settings.boot_timeout
            self._actions.append(StartTemplate(release))
        return release.phase is Phase.READY

    def _retire_releases(self) -> None:
        needed = {worker.release for worker in self.workers.values()}
        if not self.stopping:
            needed.update(self._wanted())
        for release in [each for each in self.releases if each not in needed]:
            self.releases.remove(release)
            self._actions.append(StopTemplate(release))

    def _exit_if_empty(self, now: float) -> None:
        pools = self.current.pools
        names = {slot.pool for slot in self.slots} | {worker.slot.pool for worker in self.workers.values()}
        if not (self.stopping or self._hold) and all(pools[name].auxiliary for name in names):
            self.stop(now)
            self._dismiss_unwanted(now)
            self._retire_releases()
        if self.stopping and not self.workers:
            self.done = True
            self._actions.append(Exit(self._failure))

    def _close(self, slot: Slot) -> None:
        if slot in self.slots:
            self.slots.remove(slot)

    def _spawn(self, slot: Slot, release: Release, now: float) -> None:
        worker_id, slot.reserved_id = slot.reserved_id or next(self.ids), None
        worker = WorkerRecord(worker_id, slot, release, now, now + release.settings.boot_timeout)
        self.workers[worker_id] = worker
        self._actions.append(Spawn(worker))

    def _dismiss(self, worker: WorkerRecord, now: float, cause: str) -> None:
        if worker.live:
            worker.deliberate, worker.cause = True, worker.cause or cause
        if worker.phase is Phase.STARTING:
            self._kill(worker)
        elif worker.phase is Phase.READY:
            self._drain(worker, now)

    def _drain(self, worker: WorkerRecord, now: float, timeout: float | None = None) -> None:
        if timeout is None:
            patient = worker.pool.patient and not self.stopping
            timeout = math.inf if patient else worker.release.settings.graceful_timeout
            timeout = max(timeout, LEAST_AUXILIARY_DRAIN) if worker.pool.auxiliary else timeout
        worker.phase, worker.deadline = Phase.DRAINING, min(worker.deadline, now + timeout)
        self._actions.append(Drain(worker))

    def _kill(self, worker: WorkerRecord, why: str | None = None) -> None:
        if worker.phase is not Phase.DYING:
            worker.phase, worker.deadline = Phase.DYING, math.inf
            self._actions.append(Kill(worker, why))


def _obituary(worker: WorkerRecord, status: ExitStatus) -> str:
    when = "" if worker.was_ready else " while starting"
    cause = worker.complaint or f"{worker.name.capitalize()} {status}{when}."
    return f"{cause}\n{worker.last_words}".rstrip()
