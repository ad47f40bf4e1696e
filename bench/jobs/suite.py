"""The job queue's targets, on both stores."""

from collections.abc import Iterator
from functools import partial

from bench.jobs import depth, kills, trial
from bench.jobs.stores import STORES
from bench.results import Row, Suite
from bench.rounds import Effort, Figures, alternate

METHOD = """
Each queue has 2 worker processes and an empty store for each turn, and runs a job that returns its
argument, with the result stored. On SQLite, both producers sync each commit to disk and neither's workers
do. Redis runs on loopback with `appendonly yes` for all. huey and Dramatiq have no bulk call that saves
round trips, so theirs are `map` and `group`; RQ's is `enqueue_many`. The peers' settings are in
bench/jobs/apps/.
"""

# Jobs to drain for each second of a turn: about as many as each manages in that time.
PACE = {
    "SQLite": {"prefork": 30_000, "huey": 4000},
    "Redis": {"prefork": 30_000, "huey": 3000, "Dramatiq": 2000, "RQ": 300},
}
ENQUEUED = 4000


def _split(figures: dict[str, Figures], column: str) -> tuple[float, dict[str, float]]:
    peers = {name: own[column] for name, own in figures.items()}
    return peers.pop("prefork"), peers


def enqueue(store: str, effort: Effort) -> Iterator[Row]:
    turn = partial(trial.run, "enqueue", store, jobs=round(ENQUEUED * effort.seconds))
    # These turns are short, and the speed of a sync or a wake-up drifts, so there are more of them.
    figures = alternate({name: name for name in PACE[store]}, effort.rounds + 2, turn)
    yield Row(f"{store}: enqueue one at a time", "jobs/s", *_split(figures, "single"), times=1)
    yield Row(f"{store}: enqueue in bulk", "jobs/s", *_split(figures, "bulk"), times=5)


def drain(store: str, effort: Effort) -> Iterator[Row]:
    def turn(name: str) -> Figures:
        return trial.run("drain", store, name, round(PACE[store][name] * effort.seconds))

    figures = alternate({name: name for name in PACE[store]}, effort.rounds, turn)
    yield Row(f"{store}: drain trivial jobs", "jobs/s", *_split(figures, "drain"), times=3)
    ours, peers = _split(figures, "lag")
    yield Row(f"{store}: enqueue to start when idle", "median ms", ours, lower=True, limit=2, beside=peers)
    ours, peers = _split(figures, "idle")
    yield Row(f"{store}: idle, all processes", "% of a core", ours, lower=True, beside=peers)


_KINDS = {"enqueue": enqueue, "drain": drain, "depth": depth.measure, "kills": kills.measure}

SUITE = Suite(
    "Jobs",
    METHOD,
    {f"{kind}-{store.lower()}": partial(take, store) for kind, take in _KINDS.items() for store in STORES},
)
