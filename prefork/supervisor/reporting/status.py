"""The document that `prefork status`, `prefork top` and the dashboard show."""

import os
from time import monotonic
from typing import Any

from prefork.lending.table import FREE
from prefork.process import system
from prefork.process.scoreboard import HELD
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.records import Phase
from prefork.supervisor.reporting.meter import Meter, busy_since
from prefork.supervisor.reporting.view import View


def state(supervisor: Supervisor) -> str:
    policy = supervisor.policy
    if supervisor.stop_requested or policy.stopping:
        return "stopping"
    return "starting" if not policy.started else "reloading" if supervisor.reloading else "running"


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


def open_connections(view: View) -> int:
    """Those that the master watches or queues, and those that workers hold."""
    pool = "front" if "front" in view.desks else "http"
    if not (desk := view.desks.get(pool)):
        return 0
    holders = (each for each in view.supervisor.children.values() if each.record.slot.pool == pool)
    tables = (page.table() for child in holders for page in child.board.lanes)
    return len(desk.parking) + len(desk.queue) + sum(len(table) - table.count(FREE) for table in tables)


def snapshot(view: View) -> dict[str, Any]:
    supervisor, policy = view.supervisor, view.supervisor.policy
    counts = view.totals.read()
    return {
        "pid": os.getpid(),
        "command": view.command,
        "app": supervisor.settings.app,
        "state": state(supervisor),
        "uptime": view.uptime,
        "release": policy.current.id,
        "directory": supervisor.templates[policy.current].place.directory
        if policy.current in supervisor.templates
        else None,
        "addresses": view.urls,
        "admin": view.admin_listener.url() if view.admin_listener else None,
        "pools": {
            name: policy.size(name) for name, pool in policy.current.pools.items() if not pool.auxiliary
        },
        "requests": counts.statuses.total() + view.refused.total(),
        "job_runs": counts.jobs,
        "jobs": view.job_store,
        "connections": open_connections(view),
        "queue": view.queued,
        "latency": {"p50": view.meter.latency(0.5), "p99": view.meter.latency(0.99)},
        "restarts": view.totals.restarts.total(),
        "workers": [_describe(child, view.meter) for child in workers_of(supervisor)],
        "fronts": [
            _describe(each, view.meter) for each in supervisor.children.values() if each.record.pool.lasting
        ],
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
