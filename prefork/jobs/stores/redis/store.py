"""Each change is one run of a Lua script beside this file; keys.lua describes what is stored."""

import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from prefork.jobs.codec import dumps
from prefork.jobs.model import (
    EVERY_TASK,
    SECRET_DIGITS,
    Batch,
    Claim,
    Demand,
    Entry,
    Event,
    Filter,
    Lease,
    Order,
    Outcome,
    Record,
    State,
    Throughput,
    WorkerInfo,
    new_records,
    new_secrets,
)
from prefork.jobs.stores import base
from prefork.jobs.stores.base import CHUNK, POLL
from prefork.jobs.stores.redis.link import Link, ScriptUnknown, readable


class Script:
    """keys.lua and the named parts, after the constants that they share with Python."""

    def __init__(self, *parts: str) -> None:
        names = ("CHUNK", "POLL", "BUCKET", "HISTORY", "EVENTS_KEPT", "LISTENING")
        constants = {name: getattr(base, name) for name in names}
        constants |= {"EVERY_TASK": EVERY_TASK, "SECRET_DIGITS": SECRET_DIGITS}
        self.source = "".join(
            [f"local {name} = {value!r}; " for name, value in constants.items()]
            + [files(__package__).joinpath(f"{part}.lua").read_text() for part in ("keys", *parts)]
        )
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


_ADD, _REST = Script("add"), Script("work", "manage")

_NUMBERS = {"priority": int, "attempts": int} | dict.fromkeys(
    ("run_at", "started_at", "finished_at", "progress"), float
)


class RedisStore:
    def __init__(self, url: str, location: str) -> None:
        self._link = Link(url, location)
        self._prefix = self._link.prefix

    def add(self, order: Order, entries: Sequence[Entry]) -> list[Record]:
        task, policy, priority, delay, run_at = order
        secrets = new_secrets(len(entries))
        arguments, keys = zip(*entries, strict=True)
        values = (task, policy, priority, delay or "", "" if run_at is None else run_at, secrets, *arguments)
        wanted = [key or "" for key in keys] if any(keys) else ()
        state, due, serial, *present = self._evaluate(_ADD, *values, *wanted)
        records = new_records(order, entries, state, due and float(due), serial, secrets)
        for place, row in present:
            records[place] = _record(row)
        return records

    def exchange(self, outcomes: Sequence[Outcome], demand: Demand | None = None) -> Batch:
        rows, next_due = self._run("exchange", outcomes, demand)
        claims = [Claim(row[0], demand.token, *row[1:]) for row in rows] if demand else []
        return Batch(claims, None if next_due is False else next_due)

    def wait(self, timeout: float, interrupt: int) -> None:
        line = self._link.send(("BZPOPMIN", self._prefix + "bell", POLL))
        try:
            ready = readable(min(timeout, POLL), line.fd, interrupt)
            if not ready and timeout < POLL:
                # Redis looks at time-outs only ten times a second, so end the wait by ringing.
                self._link.call("ZADD", self._prefix + "bell", 0, "ring")
            ready = ready or readable(2 * POLL, line.fd, interrupt)
        except BaseException:
            line.close()
            raise
        if line.fd in ready:
            self._link.receive(line)
        else:
            line.close()

    def report(self, claim: Claim, progress: float, message: str | None) -> None:
        self._run("report", claim.id, claim.token, str(progress), message)

    def append_log(self, claim: Claim, line: str, most: int) -> int:
        return int(self._run("append_log", claim.id, claim.token, line, most))

    def renew(self, leases: Sequence[Lease]) -> None:
        self._run("renew", leases)

    def held(self, worker: str) -> list[Claim]:
        return [Claim(*row) for row in self._run("held", worker)]

    def holds(self, claim: Claim) -> bool:
        return bool(self._link.call("HGET", f"{self._prefix}job:{claim.id}", "token") == claim.token)

    def leave(self, worker: str) -> None:
        self._run("leave", worker)

    def workers(self) -> list[WorkerInfo]:
        return [WorkerInfo(*row) for row in self._run("workers")]

    def tidy(self, keep_for: float, keep_at_most: int) -> bool:
        return bool(self._run("tidy", keep_for, keep_at_most))

    def cancel(self, ids: Sequence[str]) -> int:
        return int(self._run("cancel", ids))

    def retry(self, ids: Sequence[str], states: Sequence[State]) -> int:
        return int(self._run("retry", ids, states))

    def remove(self, ids: Sequence[str], states: Sequence[State]) -> int:
        return int(self._run("remove", ids, states))

    def set_paused(self, task: str, paused: bool) -> None:
        self._run("set_paused", task, paused)

    def paused(self) -> list[str]:
        return list(self._link.call("SMEMBERS", self._prefix + "paused"))

    def get(self, ids: Sequence[str]) -> list[Record]:
        return [_record(row) for row in self._run("get", ids)]

    def scan(self, where: Filter, before: str | None, most: int) -> tuple[list[Record], str | None]:
        rows, cursor = self._run("scan", *where, before, most)
        return [_record(row) for row in rows], cursor or None

    def log(self, job_id: str, offset: int, most: int) -> list[str]:
        return list(self._link.call("LRANGE", f"{self._prefix}log:{job_id}", offset, offset + most - 1))

    def counts(self) -> list[tuple[str, State, int]]:
        return [(task, state, count) for task, state, count in self._run("counts")]

    def throughput(self, seconds: int) -> tuple[float, list[Throughput]]:
        now, rows = self._run("throughput", seconds)
        return now, [Throughput(*row) for row in rows]

    def listen(self) -> str:
        return str(self._run("listen"))

    def events(self, cursor: str) -> tuple[list[Event], str]:
        rows = self._link.call("XRANGE", self._prefix + "events", f"({cursor}", "+", "COUNT", CHUNK)
        return [Event(*fields[1::2]) for _, fields in rows], rows[-1][0] if rows else cursor

    def close(self) -> None:
        self._link.close()

    def _run(self, operation: str, *values: object) -> Any:
        """An empty list comes back as an empty dict, and None as False: Lua cannot tell them apart."""
        return json.loads(self._evaluate(_REST, operation, dumps(values)))

    def _evaluate(self, script: Script, *values: str | float) -> Any:
        try:
            return self._link.call("EVALSHA", script.sha, "1", self._prefix, *values)
        except ScriptUnknown:
            return self._link.call("EVAL", script.source, "1", self._prefix, *values)


def _record(row: list[str]) -> Record:
    """From the id and the order, followed by the job's hash as names and values in turn."""
    fields: dict[str, Any] = {"state": "queued"}
    fields.update(zip(("task", "priority", "policy", "arguments"), row[1].split("\n"), strict=True))
    fields.update(zip(row[2::2], row[3::2], strict=True))
    fields.pop("token", None)
    for name in _NUMBERS.keys() & fields.keys():
        fields[name] = _NUMBERS[name](fields[name])
    return Record(row[0], **fields)
