"""How a pool of job workers is spelled: `mail=send_*,bounce workers=2 threads=50`, or a table of those keys."""

import re
from typing import Any, NamedTuple

from prefork.config import values as v

_TAKEN = ("http", "job", "function", "keeper", "dashboard", "front")
threads = v.count(1, 256)


class JobPool(NamedTuple):
    name: str
    tasks: list[str]
    workers: int | None
    threads: int


def parse(text: str) -> JobPool:
    first, *rest = re.sub(r",\s+", ",", text).split() or [""]
    name, _, patterns = first.partition("=")
    if not (re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) and patterns):
        raise ValueError("expected a name and its tasks, as in 'mail=send_* workers=2 threads=50'.")
    if name in _TAKEN:
        raise ValueError(f"prefork has a pool called {name} already. Choose another name.")
    options = {key: value for key, _, value in (word.partition("=") for word in rest)}
    for key in options.keys() - {"workers", "threads"}:
        raise ValueError(f"a pool has tasks, workers and threads, but no '{key}'.")
    return JobPool(
        name, patterns.split(","), v.workers(options.get("workers", 1)), threads(options.get("threads", 1))
    )


def read(value: object) -> str:
    parse(text := v.text(value))
    return text


def from_tables(pools: dict[str, Any]) -> list[str]:
    spelled = []
    for name, pool in pools.items():
        if not isinstance(pool, dict):
            raise ValueError("expected a table for each pool, such as [job_pool.mail].")
        tasks = pool.get("tasks", [])
        patterns = ",".join(map(v.text, tasks if isinstance(tasks, list) else [tasks]))
        options = (f"{key}={v.text(value)}" for key, value in pool.items() if key != "tasks")
        spelled.append(" ".join([f"{name}={patterns}", *options]))
    return spelled
