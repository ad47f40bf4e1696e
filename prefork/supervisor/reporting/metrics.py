"""/metrics, in Prometheus's text format. No label names a worker, so turnover adds no series."""

import json
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prefork.lending.refusals import Cause
from prefork.process import backend_board, task_board
from prefork.process.scoreboard import BOUNDS
from prefork.supervisor.records import Phase
from prefork.supervisor.reporting import status
from prefork.supervisor.reporting.meter import busy_since
from prefork.supervisor.reporting.totals import RESTART_CAUSES, Histogram
from prefork.supervisor.reporting.view import View

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Family = tuple[str, str, str, Mapping[str, float]]  # name, type, help, and values by what follows the name


def exposition(view: View) -> str:
    lines = []
    for name, kind, meaning, values in (*_of_work(view), *_of_backends(view), *_of_processes(view)):
        lines += [f"# HELP prefork_{name} {meaning}", f"# TYPE prefork_{name} {kind}"]
        lines += [f"prefork_{name}{labels} {value}" for labels, value in values.items()]
    return "\n".join(lines) + "\n"


def _of_work(view: View) -> Iterator[_Family]:
    counts = view.totals.read()
    if view.http_desks:
        # A series that first appears at 1 shows no increase, so those that people alert on start at 0.
        counts.statuses.update({200: 0, 500: 0, 503: view.refused.total()})
        by_status = {f'{{status="{code}"}}': n for code, n in sorted(counts.statuses.items())}
        yield "requests_total", "counter", "Requests answered.", by_status
        yield "request_duration_seconds", "histogram", "Time in a worker.", _buckets(counts.latency)
        yield "queue_duration_seconds", "histogram", "Time in the queue.", _buckets(counts.queue_time)
        refused = counts.refusals + view.refused
        by_cause = {f'{{cause="{cause.name.lower()}"}}': refused[cause] for cause in Cause}
        yield "refusals_total", "counter", "Requests that the server refused or cut short.", by_cause
        yield "queued_requests", "gauge", "Requests waiting for a worker.", {"": view.queued}
        yield "connections", "gauge", "Open client connections.", {"": status.open_connections(view)}
    if "job" in view.supervisor.policy.current.pools:
        yield "job_runs_total", "counter", "Attempts at jobs that ran to their end.", {"": counts.jobs}
        by_state = {f'{{state="{state}"}}': n for state, n in view.job_counts.items()}
        yield "jobs", "gauge", "Jobs in the store, whichever server runs them.", by_state
        yield from _of_tasks(view)


def _of_backends(view: View) -> Iterator[_Family]:
    if not view.backends:
        return
    answers, failures, seconds, up = {}, {}, {}, {}
    for address, row in view.backends.read().items():
        label = f"backend={json.dumps(address, ensure_ascii=False)}"
        for code in range(backend_board.FIRST_STATUS, backend_board.CELLS):
            if row[code] or code == 200:
                answers[f'{{{label},status="{code}"}}'] = int(row[code])
        failures[f"{{{label}}}"] = int(row[backend_board.FAILURES])
        seconds[f"{{{label}}}"] = row[backend_board.SECONDS]
        up[f"{{{label}}}"] = int(not row[backend_board.ASIDE])
    yield "backend_requests_total", "counter", "Requests that a backend answered.", answers
    yield (
        "backend_failures_total",
        "counter",
        "Times that it was not reached, broke off or timed out.",
        failures,
    )
    yield "backend_wait_seconds_total", "counter", "Time until its answers began.", seconds
    yield "backend_up", "gauge", "1 unless a worker has set it aside.", up


def _of_tasks(view: View) -> Iterator[_Family]:
    # A name is printable, so JSON escapes it just as a label must be.
    rows = {f"task={json.dumps(task, ensure_ascii=False)}": row for task, row in view.tasks.read().items()}
    for name, meaning, cell in (
        ("runs", "Attempts at a task's jobs that have ended.", task_board.RUNS),
        ("failures", "Those that raised, timed out or lost their worker.", task_board.FAILURES),
    ):
        yield (
            f"task_{name}_total",
            "counter",
            meaning,
            {f"{{{task}}}": int(row[cell]) for task, row in rows.items()},
        )
    for name, meaning, spread in (
        ("duration", "Time that an attempt took.", task_board.durations),
        ("wait", "Time from when a job was due until a worker took it.", task_board.waits),
    ):
        values: dict[str, float] = {}
        for task, row in rows.items():
            values |= _buckets(Histogram(*spread(row)), task_board.BOUNDS, task)
        yield f"task_{name}_seconds", "histogram", meaning, values


def _of_processes(view: View) -> Iterator[_Family]:
    supervisor, totals = view.supervisor, view.totals
    pools = [name for name, pool in supervisor.policy.current.pools.items() if not pool.auxiliary]
    workers, busy, load, restarts = {}, {}, {}, {}
    for pool in pools:
        children = [each for each in status.workers_of(supervisor) if each.record.slot.pool == pool]
        for phase in Phase:
            workers[f'{{pool="{pool}",state="{phase}"}}'] = sum(c.record.phase is phase for c in children)
        label = f'{{pool="{pool}"}}'
        busy[label] = sum(any(map(busy_since, each.board.lanes)) for each in children)
        loads = [view.meter.pace(each).load for each in children if each.record.phase is Phase.READY]
        load[label] = round(sum(loads) / max(len(loads), 1), 3)
        for cause in RESTART_CAUSES:
            restarts[f'{{pool="{pool}",cause="{cause}"}}'] = totals.restarts[pool, cause]
    reloads = {f'{{outcome="{outcome}"}}': n for outcome, n in totals.reloads.items()}
    yield "workers", "gauge", "Worker processes.", workers
    yield "busy_workers", "gauge", "Workers with a request or job in hand.", busy
    yield "load_ratio", "gauge", "The share of recent time that ready workers were busy.", load
    yield "restarts_total", "counter", "Workers that ended and were due a replacement.", restarts
    yield "reloads_total", "counter", "Reloads that have ended.", reloads
    yield "ready", "gauge", "1 while /readyz succeeds.", {"": int(not status.why_not_ready(supervisor))}
    yield "uptime_seconds", "gauge", "The master's age.", {"": view.uptime}


def _buckets(histogram: Histogram, bounds: tuple[float, ...] = BOUNDS, label: str = "") -> dict[str, float]:
    cumulative = zip((*bounds, "+Inf"), accumulate(histogram.counts), strict=True)
    first, alone = (f"{label},", f"{{{label}}}") if label else ("", "")
    buckets: dict[str, float] = {f'_bucket{{{first}le="{bound}"}}': n for bound, n in cumulative}
    return buckets | {f"_sum{alone}": histogram.seconds, f"_count{alone}": sum(histogram.counts)}
