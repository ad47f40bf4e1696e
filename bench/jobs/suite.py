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
do. Redis runs on loopback with `appendonly yes` for all. The bulk calls are huey's `map`, Dramatiq's and
Celery's `group`, and RQ's `enqueue_many`. Jobs that wait run in one process with
50 threads. The rate-limited jobs have the higher priority, and half of them are spread over 500 keys. The
peers' settings are in bench/jobs/apps/.
"""

# Jobs to drain for each second of a turn: about as many as each manages in that time.
PACE = {
    "SQLite": {"prefork": 60_000, "huey": 4000},
    "Redis": {"prefork": 30_000, "huey": 3000, "Dramatiq": 2000, "Celery": 1000, "RQ": 300},
}
ENQUEUED = 2000
WAITING = 500
JOINED = 10_000


def _split(figures: dict[str, Figures], column: str) -> tuple[float, dict[str, float]]:
    peers = {name: own[column] for name, own in figures.items()}
    return peers.pop("prefork"), peers


def _contestants(store: str, effort: Effort, *without: str) -> dict[str, str]:
    return effort.pick({name: name for name in PACE[store] if name not in without})


def enqueue(store: str, effort: Effort) -> Iterator[Row]:
    turn = partial(trial.run, "enqueue", store, jobs=round(ENQUEUED * effort.seconds))
    figures = alternate(_contestants(store, effort), effort.rounds, turn)
    yield Row(f"{store}: enqueue one at a time", "jobs/s", *_split(figures, "single"), times=1)
    yield Row(f"{store}: enqueue in bulk", "jobs/s", *_split(figures, "bulk"), times=5)


def drain(store: str, effort: Effort) -> Iterator[Row]:
    def turn(name: str) -> Figures:
        return trial.run("drain", store, name, round(PACE[store][name] * effort.seconds))

    figures = alternate(_contestants(store, effort), effort.rounds, turn)
    yield Row(f"{store}: drain trivial jobs", "jobs/s", *_split(figures, "drain"), times=5)
    ours, peers = _split(figures, "lag")
    yield Row(f"{store}: enqueue to start when idle", "median ms", ours, lower=True, limit=2, beside=peers)


def throttled(store: str, effort: Effort) -> Iterator[Row]:
    def turn(kind: str) -> Figures:
        return trial.run(kind, store, "prefork", round(PACE[store]["prefork"] * effort.seconds))

    figures = alternate({"prefork": "throttled", "prefork alone": "drain"}, effort.rounds, turn)
    work = f"{store}: drain beside {trial.THROTTLED:,} rate-limited jobs"
    yield Row(work, "jobs/s", *_split(figures, "drain"), times=0.8)


def wait(store: str, effort: Effort) -> Iterator[Row]:
    """One round will do, since most of the time is sleep."""
    figures = alternate(_contestants(store, effort, "RQ"), 1, partial(trial.run, "wait", store, jobs=WAITING))
    ours, peers = _split(figures, "seconds")
    yield Row(f"{store}: {WAITING} jobs that wait 200 ms", "s", ours, lower=True, limit=2.5, beside=peers)


def join(store: str, effort: Effort) -> Iterator[Row]:
    figures = alternate({"prefork": "prefork"}, effort.rounds, partial(trial.run, "join", store, jobs=JOINED))
    yield Row(
        f"{store}: fan out {JOINED:,} jobs and join them",
        "s",
        *_split(figures, "seconds"),
        lower=True,
        limit=2,
    )


_KINDS = {each.__name__: each for each in (enqueue, drain, wait, throttled, join)} | {
    "depth": depth.measure,
    "kills": kills.measure,
}

SUITE = Suite(
    "Jobs",
    METHOD,
    {f"{kind}-{store.lower()}": partial(take, store) for kind, take in _KINDS.items() for store in STORES},
)
