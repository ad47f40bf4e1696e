"""Round trips and one-way rates. Both programs follow one plan, which on_prefork.py describes."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.lineup import peers_in
from bench.processes import ROOT, BenchError
from bench.results import Row, Suite
from bench.rounds import OURS, Effort, Figures, alternate

METHOD = """
A master and one worker exchange a message, which each side encodes and decodes every time. One way, the
sender sends a burst (1,000 small messages or 16 large ones) and waits for a short answer. Node runs with
each of its two serializations, `json` and `advanced`. The first quarter of each turn is not counted, so
that Node's compiler is warm.
"""

HERE = Path(__file__).parent
COMMANDS = {
    "prefork": [sys.executable, "-m", "bench.messages.on_prefork"],
    "Node (json)": ["node", str(HERE / "on_node.js"), "json"],
    "Node (advanced)": ["node", str(HERE / "on_node.js"), "advanced"],
}


def _record(number: int) -> dict[str, object]:
    return {
        "id": 100_000 + number,
        "key": f"user:{number:06}:profile",
        "tags": ["eu", "paid"],
        "score": number % 100 + 0.25,
        "live": True,
        "parent": None,
    }


def measure(name: str, payload: object, burst: int, effort: Effort) -> Iterator[Row]:
    phases = {"round trip": (1, 1), "master to worker": (burst, 0), "worker to master": (0, burst)}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as plan:
        json.dump({"payload": payload, "phases": list(phases.values()), "seconds": effort.seconds}, plan)
        plan.flush()

        def turn(command: list[str]) -> Figures:
            done = subprocess.run(
                [*command, plan.name], cwd=ROOT, capture_output=True, text=True, timeout=600
            )
            rates = done.stdout.split()
            if done.returncode or len(rates) != len(phases):
                raise BenchError(f"{' '.join(command)} failed:\n{done.stderr}")
            return dict(zip(phases, map(float, rates), strict=True))

        figures = alternate(effort.pick(COMMANDS), effort.rounds, turn)
    for phase in phases if OURS in figures else ():
        yield Row(f"{name}: {phase}", "a second", figures[OURS][phase], peers_in(figures, phase), times=1)


SUITE = Suite(
    "Messages",
    METHOD,
    {
        "small": partial(measure, "100-byte object", _record(1), 1000),
        "records": partial(measure, "1 MB of objects", [_record(n) for n in range(10_000)], 16),
    },
    Effort(seconds=0.3, rounds=3),
)
