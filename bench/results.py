"""What every measurement gives, and where it is kept.

A suite is a package with a module `suite.py` that defines `SUITE`:

    def hello(effort: Effort) -> Iterator[Row]:
        yield Row("Hello world", "requests/s", 90_000, {"granian": 60_000}, times=1.3)
        yield Row("Its p99", "ms", 0.8, lower=True, limit=2)

    SUITE = Suite("Title", "How it is measured, in Markdown.", {"hello": hello})

That is all it takes for `python -m bench PACKAGE [NAME...]` to run it. To publish it, add it to `PUBLISHED`,
and give it a place in docs/benchmarks.md. Each measurement's rows are one JSON file in bench/saved/, which
git ignores. Running a name again replaces that file, even with a failure: no stale figure is published.
"""

import importlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.rounds import Effort

HERE = Path(__file__).parent
SAVED = HERE / "saved"
PUBLISHED = ("speed", "promises", "overload", "internet", "inputs", "proxy", "jobs", "messages")
"""The suites that a full run measures, in the order of the page."""


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    ours: float
    peers: Mapping[str, float] = field(default_factory=dict)
    """What `ratio` compares with: other servers, or prefork itself in another state."""
    lower: bool = False
    """Whether a lower figure is the better one."""
    times: float | None = None
    """Target: a `ratio` of at least this."""
    limit: float | None = None
    """Target: `ours` no worse than this."""
    beside: Mapping[str, float] = field(default_factory=dict)
    """Figures that are shown with the peers', but that the target does not name."""
    errors: int = 0
    """Requests or jobs that prefork failed while this was measured. Any at all misses the target."""
    note: str = ""
    cpu: float | None = None
    """Microseconds of CPU that prefork's whole process tree took for a request."""
    peers_cpu: Mapping[str, float] = field(default_factory=dict)
    x: float | None = None
    """Where the row lies on a curve, if it is a point of one."""

    @property
    def ratio(self) -> float | None:
        """How many times better than the best peer. Above 1 is ahead, whichever way the unit runs."""
        if not self.peers:
            return None
        if self.lower:
            top, bottom = min(self.peers.values()), self.ours
        else:
            top, bottom = self.ours, max(self.peers.values())
        return top / bottom if bottom > 0 else math.inf if top > 0 else 1.0

    @property
    def met(self) -> bool | None:
        checks = [False] if self.errors else []
        if self.times is not None:
            checks.append((self.ratio or 0) >= self.times)
        if self.limit is not None:
            checks.append(self.ours <= self.limit if self.lower else self.ours >= self.limit)
        return all(checks) if checks else None


@dataclass(frozen=True)
class Result:
    rows: list[Row]
    failure: str
    """Why the measurement ended early, if it did."""
    seconds: float
    setting: dict[str, str]
    """The hardware and versions that it was taken on."""
    excused: dict[str, str] = field(default_factory=dict)
    """The peers that could not be measured, and why."""


@dataclass(frozen=True)
class Suite:
    title: str
    method: str
    measurements: Mapping[str, Callable[[Effort], Iterable[Row]]]
    effort: Effort = field(default=Effort(seconds=1, rounds=3))
    """The length of one turn and the number of turns, unless the command line says otherwise."""


def suite_names() -> list[str]:
    return sorted(path.parent.name for path in HERE.glob("*/suite.py"))


def load_suite(name: str) -> Suite:
    suite: Suite = importlib.import_module(f"bench.{name}.suite").SUITE
    return suite


def save(suite: str, name: str, result: Result) -> None:
    (SAVED / suite).mkdir(parents=True, exist_ok=True)
    (SAVED / suite / f"{name}.json").write_text(json.dumps(asdict(result), indent=1))


def saved(suite: str, names: Iterable[str]) -> dict[str, Result]:
    """The latest result of each of `names` that has one."""
    results = {}
    for name in names:
        if (path := SAVED / suite / f"{name}.json").exists():
            fields = json.loads(path.read_text())
            results[name] = Result(**fields | {"rows": [Row(**row) for row in fields["rows"]]})
    return results
