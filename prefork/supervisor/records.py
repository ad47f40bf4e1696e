"""What the policy knows, and what it can ask for. There is no process or socket here."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from prefork.config import Settings
from prefork.process.system import ExitStatus


@dataclass(frozen=True)
class Pool:
    """A kind of worker, and how many of it there should be."""

    name: str
    entry: str  # the module whose `run` a worker calls
    app: str | None
    size: int
    label: str = "worker"
    restart: bool = True
    own_group: bool = False  # each leads a process group, which dies with it
    patient: bool = False  # it drains with no deadline, unless the server is stopping
    auxiliary: bool = False  # it serves the other pools: it stops after them, and keeps no master alive
    lasting: bool = False  # it outlasts releases, and has a template of its own that never sees the app


class Phase(StrEnum):
    """Where a process is in its life. It only ever moves down this list."""

    STARTING = "starting"
    READY = "ready"
    DRAINING = "draining"  # it finishes the work in hand, and takes no more
    DYING = "dying"  # it has been sent SIGKILL


@dataclass(eq=False)
class Release:
    """One version of the code and settings. `phase` is its template's, and None while it has none."""

    id: int
    settings: Settings
    pools: dict[str, Pool]
    variables: dict[str, str] = field(default_factory=dict)  # from --env-file
    phase: Phase | None = None
    deadline: float = math.inf  # for its template to load
    failures: int = 0  # of its template, in a row
    not_before: float = 0.0  # when its template may be started again
    needs_restart: list[str] = field(default_factory=list)  # flags whose new values it could not take


@dataclass(eq=False)
class Slot:
    """A place for one worker. A replacement takes the same place, and overlaps with the worker that had it."""

    pool: str
    index: int
    env: dict[str, str] = field(default_factory=dict)
    reserved_id: int | None = None  # for its first worker
    failures: int = 0  # in a row
    not_before: float = 0.0  # when it may be filled again


@dataclass(eq=False)
class WorkerRecord:
    """What the master knows of one worker, from the decision to start it until its exit has been judged."""

    id: int
    slot: Slot
    release: Release
    born: float  # when it was started, and then when it became ready
    deadline: float  # for starting or for draining, after which it is killed
    phase: Phase = Phase.STARTING
    was_ready: bool = False
    deliberate: bool = False  # it was told to go, so its exit is no news
    killed: bool = False  # the program has signalled it to end, so its exit is no fault of its own
    cause: str | None = None  # why it is being replaced: reload, requests, memory, age, timeout, …
    complaint: str | None = None  # why it could not start
    last_words: str = ""  # its stacks, if a fatal signal ended it
    pid: int | None = None

    @property
    def pool(self) -> Pool:
        return self.release.pools[self.slot.pool]

    @property
    def name(self) -> str:
        return f"{self.pool.label} {self.id}"

    @property
    def live(self) -> bool:
        return self.phase in (Phase.STARTING, Phase.READY)


@dataclass(frozen=True)
class StartTemplate:
    release: Release


@dataclass(frozen=True)
class StopTemplate:
    release: Release


@dataclass(frozen=True)
class Spawn:
    worker: WorkerRecord


@dataclass(frozen=True)
class Drain:
    worker: WorkerRecord


@dataclass(frozen=True)
class Kill:
    worker: WorkerRecord
    why: str | None = None


@dataclass(frozen=True)
class Lost:
    """A worker ended unasked. `delay` is the wait before its replacement, and None if there will be none."""

    worker: WorkerRecord
    status: ExitStatus
    delay: float | None


@dataclass(frozen=True)
class MakingRoom:
    """A worker is draining before its replacement has started, because there is no room for both."""

    worker: WorkerRecord


@dataclass(frozen=True)
class Started:
    pass


@dataclass(frozen=True)
class Reloaded:
    release: Release
    failure: str | None


@dataclass(frozen=True)
class Exit:
    failure: str | None


Action = StartTemplate | StopTemplate | Spawn | Drain | Kill | Lost | MakingRoom | Started | Reloaded | Exit
