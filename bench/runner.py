"""Takes a suite's measurements one by one. One that fails or hangs is recorded, and the rest go on."""

import importlib.metadata
import platform
import signal
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from bench import report, results, rounds
from bench.processes import ALL_CPUS, BenchError
from bench.results import Result, Row, Suite
from bench.rounds import Effort
from bench.tables import console, show

PACKAGES = ["prefork", "gunicorn", "uvicorn", "granian", "h2corn", "zttp", "huey", "dramatiq", "rq"]
PACKAGES += ["httptools", "uvloop", "websockets", "flask", "django", "fastapi"]
# A measurement may take this long, and as long again as this many contestants' turns.
_PATIENCE, _CONTESTANTS = 240, 20


def setting() -> dict[str, str]:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    cpu = next((value.strip() for key, _, value in lines if key.startswith("model name")), platform.machine())
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    memory = psutil.virtual_memory().total / 2**30
    kernel = platform.release().partition("-")[0]
    return {
        "Hardware": f"{len(ALL_CPUS)} CPUs ({cpu}), {memory:.0f} GB, Linux {kernel}",
        "Versions": ", ".join(versions),
    }


def _overdue(*_: object) -> None:
    raise RuntimeError("The measurement did not finish in time.")  # not a BenchError, which a peer is excused


def take(measure: Callable[[Effort], Iterable[Row]], effort: Effort) -> Result:
    rows, failure, began = [], "", time.monotonic()
    rounds.excused.clear()
    signal.signal(signal.SIGALRM, _overdue)
    signal.alarm(round(_PATIENCE + _CONTESTANTS * effort.seconds * effort.rounds))
    try:
        for row in measure(effort):
            rows.append(row)
    except BenchError as error:
        failure = str(error)
    except Exception:
        failure = traceback.format_exc()
    finally:
        signal.alarm(0)
    return Result(rows, failure, time.monotonic() - began, setting(), dict(rounds.excused))


def run(package: str, suite: Suite, names: Sequence[str], effort: Effort) -> list[str]:
    """Measure, save and show `names`, and return those that failed."""
    taken = {}
    for number, name in enumerate(names, 1):
        console.print(f"[{number}/{len(names)}] {package} {name} ", end="")
        result = taken[name] = take(suite.measurements[name], effort)
        if not effort.only:  # a ratio to some of the peers must never be published
            results.save(package, name, result)
        ratios = " ".join(report.ratio(row) for row in result.rows if row.peers)
        console.print(f"({result.seconds:.0f} s) {ratios}")
        for peer, reason in result.excused.items():
            console.print(f"Left out {peer}: {reason}", style="yellow")
        if result.failure:
            console.print(result.failure, style="red")
    show(suite.title, *report.table(taken))
    return [name for name, result in taken.items() if result.failure]
