"""Each change is one run of a Lua script beside this file; keys.lua describes what is stored."""

import json
import math
import os
import select
import time
from collections.abc import Mapping, Sequence
from typing import Any

from prefork.jobs.codec import dumps
from prefork.jobs.model import (
    APPLIES_TO,
    Action,
    Batch,
    Claim,
    Demand,
    Entry,
    Event,
    Filter,
    Lease,
    Limit,
    LogRun,
    Order,
    Outcome,
    Placement,
    Record,
    ScheduleRow,
    Seen,
    State,
    Throughput,
    WorkerInfo,
    new_records,
    new_secrets,
    serial_of,
)
from prefork.jobs.stores.base import CHUNK, POLL
from prefork.jobs.stores.redis.client import HasAnswered, RedisClient
from prefork.jobs.stores.redis.scripts import ADD, REST

_NUMBERS = dict.fromkeys(("priority", "attempts", "awaits"), int) | dict.fromkeys(
    ("run_at", "expires_at", "started_at", "finished_at", "progress"), float
)
_GLANCE = 0.125
"""Seconds between looks at the descriptor that ends a wait: redis-py cannot wait for both."""


class RedisStore:
    def __init__(self, url: str, location: str) -> None:
        self._client = RedisClient(url, location)
        self._prefix = self._client.prefix
        self._crew = ""

    def add(self, order: Order, entries: Sequence[Entry]) -> list[Record]:
        secrets = new_secrets(len(entries))
        values = _flatten(order, entries, secrets)
        if order.after:
            reply = self._run("join", values, "\n".join(order.after), len(order.after))
        else:
            reply = self._client.evaluate(ADD, *values)
        state, due, expiry, serial, *present = reply
        placement = Placement(
            state, float(due) if due else None, float(expiry) if expiry else None, int(serial)
        )
        records = new_records(order, entries, placement, secrets)
        for place, row in present:
            records[place] = _record(row)
        if order.after:  # They may have failed or been queued at once.
            found = {record.id: record for record in self.get([record.id for record in records])}
            return [found.get(record.id, record) for record in records]
        return records

    def exchange(self, outcomes: Sequence[Outcome], demand: Demand | None = None) -> Batch:
        rows, next_due, stamp = self._run("exchange", outcomes, demand)
        if not demand:
            return Batch([])
        self._crew, now = demand.crew, float(stamp)
        claims = [
            Claim(
                job_id,
                demand.token,
                task,
                attempt,
                policy,
                arguments,
                key,
                now - float(since or serial_of(job_id) / 1e6),
                error,
            )
            for job_id, task, attempt, policy, arguments, key, since, error in rows
        ]
        return Batch(claims, None if next_due is False else next_due)

    def wait(self, timeout: float, interrupt: int) -> None:
        if timeout <= 0:
            return
        # Redis looks at time-outs only ten times a second, so a short wait is ended by a bell of its own.
        own = f"{self._prefix}bell:{os.urandom(8).hex()}"
        deadline = time.monotonic() + (timeout if timeout < POLL else 2 * POLL)

        def waiter(has_answered: HasAnswered) -> None:
            while not has_answered(min(_GLANCE, max(0.0, deadline - time.monotonic()))):
                if time.monotonic() >= deadline:
                    self._run("nudge", own)
                    has_answered(POLL)
                    return
                if _readable(interrupt):
                    return

        self._client.block(waiter, "BZPOPMIN", f"{self._prefix}bell:{self._crew}", own, POLL)

    def report(self, claim: Claim, progress: float, message: str | None) -> None:
        self._run("report", claim.id, claim.token, str(progress), message)

    def append_log(self, claim: Claim, line: str, most: int) -> int:
        return int(self._run("append_log", claim.id, claim.token, line, most))

    def renew(self, leases: Sequence[Lease]) -> None:
        self._run("renew", leases)

    def held(self, worker: str) -> list[Claim]:
        return [Claim(*row) for row in self._run("held", worker)]

    def lost(self, claims: Sequence[Claim]) -> list[Claim]:
        return [claims[place] for place in self._run("lost", [(claim.id, claim.token) for claim in claims])]

    def leave(self, worker: str) -> None:
        self._run("leave", worker)

    def workers(self) -> list[WorkerInfo]:
        return [
            WorkerInfo(name, origin, expired, list(json.loads(tasks)) if tasks else None)
            for name, origin, expired, tasks in self._run("workers")
        ]

    def tidy(self, keep_for: float, keep_at_most: int) -> bool:
        return bool(self._run("tidy", keep_for, keep_at_most))

    def change(self, action: Action, jobs: Sequence[Seen]) -> int:
        return int(self._run("change", action, APPLIES_TO[action], jobs))

    def after(self, job_id: str) -> list[str]:
        return str(self._client.call("GET", f"{self._prefix}after:{job_id}") or "").split()

    def unmet(self, job_id: str, most: int) -> tuple[int, list[str]]:
        count, ids = self._run("unmet", job_id, most)
        return count, sorted(ids)

    def held_back(self, task: str, key: str, limit: Limit) -> float:
        seconds = self._run("held_back", task, key, limit)
        return math.inf if seconds is False else float(seconds)

    def describe(self, tasks: Mapping[str, str]) -> None:
        self._run("describe", tasks)

    def description(self, task: str) -> str | None:
        text: str | None = self._client.call("HGET", self._prefix + "descriptions", task)
        return text

    def timers(self) -> tuple[float, list[ScheduleRow]]:
        now, rows = self._run("timers")
        return float(now), [ScheduleRow(*row) for row in rows]

    def set_timer(
        self, task: str, old: str | None, new: str | None, job: tuple[Order, Entry] | None = None
    ) -> bool:
        return bool(
            self._run("set_timer", task, old, new, job and _flatten(job[0], [job[1]], new_secrets(1)))
        )

    def set_paused(self, task: str, paused: bool) -> None:
        self._run("set_paused", task, paused)

    def paused(self) -> list[str]:
        return list(self._client.call("SMEMBERS", self._prefix + "paused"))

    def get(self, ids: Sequence[str]) -> list[Record]:
        return [_record(row) for row in self._run("get", ids)]

    def scan(self, where: Filter, before: str | None, most: int) -> tuple[list[Record], str | None]:
        rows, cursor = self._run("scan", *where, where.id_start, before, most)
        return [_record(row) for row in rows], cursor or None

    def log(self, job_id: str, offset: int, most: int) -> list[str]:
        return list(self._client.call("LRANGE", f"{self._prefix}log:{job_id}", offset, offset + most - 1))

    def log_runs(self, job_id: str) -> list[LogRun]:
        rows = self._client.call("LRANGE", f"{self._prefix}runs:{job_id}", 0, -1)
        return [LogRun(*json.loads(row)) for row in rows]

    def counts(self) -> list[tuple[str, State, int]]:
        return [(task, state, count) for task, state, count in self._run("counts")]

    def throughput(self, seconds: int) -> tuple[float, list[Throughput]]:
        now, rows = self._run("throughput", seconds)
        return now, [Throughput(*row) for row in rows]

    def listen(self) -> str:
        return str(self._run("listen"))

    def events(self, cursor: str) -> tuple[list[Event], str]:
        rows = self._client.call("XRANGE", self._prefix + "events", f"({cursor}", "+", "COUNT", CHUNK)
        return [Event(*fields[1::2]) for _, fields in rows], rows[-1][0] if rows else cursor

    def close(self) -> None:
        self._client.close()

    def _run(self, operation: str, *values: object) -> Any:
        """An empty list comes back as an empty dict, and None as False: Lua cannot tell them apart."""
        return json.loads(self._client.evaluate(REST, operation, dumps(values)))


def _readable(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


def _flatten(order: Order, entries: Sequence[Entry], secrets: str) -> list[str]:
    """As add.lua takes them."""
    task, policy, priority, delay, run_at, expires_in, expires_at, _, enqueuer = order
    arguments, uniques, keys, _aliases = zip(*entries, strict=True)
    values = [task, policy, str(priority), str(delay or ""), "" if run_at is None else str(run_at)]
    values += (str(expires_in or ""), str(expires_at or ""), enqueuer or "", secrets, *arguments)
    if any(uniques) or any(keys):
        values += ["\n".join((entry.unique, *entry.aliases)) if entry.unique else "" for entry in entries]
        values += [key or "" for key in keys]
    return values


def _record(row: list[str]) -> Record:
    """From the id and the order, followed by the job's hash as names and values in turn."""
    fields: dict[str, Any] = {"state": "queued"}
    fields.update(zip(("task", "priority", "policy", "arguments"), row[1].split("\n"), strict=True))
    fields.update(zip(row[2::2], row[3::2], strict=True))
    for name in _NUMBERS.keys() & fields.keys():
        fields[name] = _NUMBERS[name](fields[name])
    return Record(row[0], **{name: fields[name] for name in fields.keys() & Record._fields})
