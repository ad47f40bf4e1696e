"""What can be known about a running server, in one place."""

from collections import Counter
from dataclasses import dataclass, field
from time import monotonic

from prefork.lending.desk import Desk
from prefork.lending.refusals import Cause
from prefork.process.listeners import Listener
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.reporting.backend_totals import BackendTotals
from prefork.supervisor.reporting.meter import Meter
from prefork.supervisor.reporting.task_totals import TaskTotals
from prefork.supervisor.reporting.totals import Totals


@dataclass
class View:
    """All that a report may read. Whoever sets up a part of the server enters it here."""

    command: str  # serve, work, proxy or run
    supervisor: Supervisor
    totals: Totals
    meter: Meter
    listeners: list[Listener] = field(default_factory=list)
    admin_listener: Listener | None = None
    desks: dict[str, Desk] = field(default_factory=dict)  # by pool
    job_store: str | None = None  # its URL, less the password
    job_counts: dict[str, int] = field(default_factory=dict)  # by state
    tasks: TaskTotals = field(default_factory=TaskTotals)
    backends: BackendTotals | None = None
    started_at: float = field(default_factory=monotonic)

    @property
    def urls(self) -> list[str]:
        settings = self.supervisor.settings
        secure = len(settings.bind) if settings.certfile else 0
        return [each.url(index < secure) for index, each in enumerate(self.listeners)]

    @property
    def http_desks(self) -> list[Desk]:
        """Those of the workers that serve requests. With --sticky each slot has its own."""
        return [desk for name, desk in self.desks.items() if name.partition(" ")[0] == "http"]

    @property
    def refused(self) -> Counter[Cause]:
        """By the master."""
        return sum((desk.refused for desk in self.http_desks), Counter())

    @property
    def queued(self) -> int:
        return sum(len(desk.queue) for desk in self.http_desks)

    @property
    def uptime(self) -> float:
        return round(monotonic() - self.started_at, 3)
