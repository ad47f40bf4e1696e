"""The document that `prefork status`, `prefork top` and the dashboard show."""

import os
from time import monotonic
from typing import TYPE_CHECKING, Any

from prefork.process import loans, system
from prefork.process.scoreboard import HELD
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.meter import Meter, busy_since
from prefork.supervisor.records import Phase

if TYPE_CHECKING:
    from prefork.supervisor.master import Master


def state(supervisor: Supervisor) -> str:
    policy = supervisor.policy
    if supervisor.stop_requested or policy.stopping:
        return "stopping"
    return "starting" if not policy.started else "reloading" if policy.reloading else "running"


def why_not_ready(supervisor: Supervisor) -> str | None:
    """None if the server should be sent work."""
    if (now := state(supervisor)) in ("starting", "stopping"):
        return now
    workers = supervisor.policy.workers.values()
    if not any(each.phase is Phase.READY and each.slot.pool == supervisor.main_pool for each in workers):
        return "no worker is ready"
    return None


def workers_of(supervisor: Supervisor) -> list[Child]:
    """The processes that do the user's work, by pool and slot."""
    pools = list(supervisor.policy.current.pools)
    children = (each for each in supervisor.children.values() if not each.record.pool.auxiliary)
    return sorted(children, key=lambda each: (pools.index(each.record.slot.pool), each.record.slot.index))


def open_connections(master: "Master") -> int:
    """Those that the master watches or queues, and those that workers hold."""
    if not (desk := master.desks.get("http")):
        return 0
    tables = (page.table() for child in workers_of(master.supervisor) for page in child.board.lanes)
    return len(desk.parking) + len(desk.queue) + sum(len(table) - table.count(loans.FREE) for table in tables)


def snapshot(master: "Master") -> dict[str, Any]:
    supervisor, policy, desk = master.supervisor, master.supervisor.policy, master.desks.get("http")
    counts = master.totals.read()
    return {
        "pid": os.getpid(),
        "command": master.command,
        "app": supervisor.settings.app,
        "state": state(supervisor),
        "uptime": round(monotonic() - master.started_at, 3),
        "release": policy.current.id,
        "directory": supervisor.templates[policy.current].place.directory
        if policy.current in supervisor.templates
        else None,
        "addresses": master.urls,
        "admin": master.admin_listener.url() if master.admin_listener else None,
        "pools": {
            name: policy.size(name) for name, pool in policy.current.pools.items() if not pool.auxiliary
        },
        "requests": counts.statuses.total() + (desk.refused if desk else 0),
        "job_runs": counts.jobs,
        "jobs": master.job_store,
        "connections": open_connections(master),
        "queue": len(desk.queue) if desk else 0,
        "latency": {"p50": master.meter.latency(0.5), "p99": master.meter.latency(0.99)},
        "restarts": master.totals.restarts.total(),
        "workers": [_describe(child, master.meter) for child in workers_of(supervisor)],
    }


def _describe(child: Child, meter: Meter) -> dict[str, Any]:
    record, pace = child.record, meter.pace(child)
    running = [(since, page.label) for page in child.board.lanes if (since := busy_since(page))]
    since, label = min(running, default=(0, ""))
    return {
        "id": child.id,
        "pid": child.pid,
        "pool": record.slot.pool,
        "slot": record.slot.index,
        "state": str(record.phase),
        "release": record.release.id,
        "uptime": round(monotonic() - child.created, 3),
        "requests": child.board.handled,
        "rate": round(pace.rate, 1),
        "load": round(pace.load, 3),
        "cpu": round(pace.cpu, 3),
        "memory": system.resident_memory(child.pid),
        "connections": sum(page.counts[HELD] for page in child.board.lanes),
        "running": label or None,
        "running_for": round(monotonic() - since, 3) if label else None,
    }
