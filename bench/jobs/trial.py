"""One contestant's turn, in a process of its own: `python -m bench.jobs.trial KIND APP JOBS`."""

import importlib
import json
import os
import random
import statistics
import subprocess
import sys
import time
from typing import cast

from bench.jobs.apps import App
from bench.jobs.stores import fresh
from bench.processes import ROOT, BenchError, Tree, prepare
from bench.rounds import Figures

LAG_SAMPLES = 25
THROTTLED = 100_000


def run(kind: str, store: str, contestant: str, jobs: int) -> Figures:
    command = [sys.executable, "-m", __name__, kind, f"on_{contestant.lower()}", str(jobs)]
    with fresh(store) as url:
        environment = os.environ | {"BENCH_STORE": url}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"The turn of {contestant} on {store} failed:\n{done.stderr}")
    return dict(json.loads(done.stdout))


def enqueue(app: App, jobs: int) -> Figures:
    """No worker is running."""
    singly = jobs // 2
    app.enqueue(0)  # Connecting is not part of the rate.
    began = time.perf_counter()
    for number in range(singly):
        app.enqueue(number)
    between = time.perf_counter()
    app.enqueue_bulk(jobs)
    return {"single": singly / (between - began), "bulk": jobs / (time.perf_counter() - between)}


def drain(app: App, jobs: int) -> Figures:
    """The workers empty a full queue, and are then sent jobs one by one."""
    app.enqueue_bulk(jobs)
    with _working(app.WORK) as workers:
        return {"drain": drain_rate(app, workers, jobs), "lag": median_lag(app) * 1000}


def throttled(app: App, jobs: int) -> Figures:
    """prefork's drain, behind rate-limited jobs of a higher priority."""
    from bench.jobs.apps.on_prefork import enqueue_throttled

    enqueue_throttled(THROTTLED)
    return drain(app, jobs)


def wait(app: App, jobs: int) -> Figures:
    with _working(app.WORK_IN_THREADS) as workers:
        app.enqueue_lag()()  # Starting is not part of the time.
        goal, began = app.results_stored() + jobs, time.perf_counter()
        app.enqueue_waits(jobs)
        _reach(app, workers, goal)
        return {"seconds": time.perf_counter() - began}


def join(app: App, jobs: int) -> Figures:
    from bench.jobs.apps.on_prefork import fan_out_and_join

    with _working(app.WORK):
        app.enqueue_lag()()
        began = time.perf_counter()
        if fan_out_and_join(jobs) != sum(range(jobs)):
            raise BenchError("The join's sum is wrong.")
        return {"seconds": time.perf_counter() - began}


def _working(arguments: list[str]) -> Tree:
    return Tree([sys.executable, *arguments], env={"BENCH_WORKER": "1"})


def _reach(app: App, workers: Tree, goal: int) -> tuple[int, float]:
    def reached() -> bool:
        time.sleep(0.007)
        return app.results_stored() >= goal

    workers.wait_until(reached, "store every result")
    return app.results_stored(), time.perf_counter()


def drain_rate(app: App, workers: Tree, total: int) -> float:
    """The clock starts a tenth of the way in, so that starting the workers is not part of the rate."""

    (first, began), (last, ended) = _reach(app, workers, total // 10), _reach(app, workers, total)
    return (last - first) / (ended - began)


def median_lag(app: App) -> float:
    """The producer sleeps after each enqueue, so that fetching the result does not compete with the job."""
    lags: list[float] = []
    deadline = time.monotonic() + 1
    while len(lags) < 5 or (len(lags) < LAG_SAMPLES and time.monotonic() < deadline):
        fetch = app.enqueue_lag()
        time.sleep(random.uniform(0.012, 0.022))
        lags.append(fetch())
    return statistics.median(lags)


if __name__ == "__main__":
    prepare()
    kind, module, count = sys.argv[1:]
    contestant = cast(App, importlib.import_module(f"bench.jobs.apps.{module}"))
    kinds = {each.__name__: each for each in (enqueue, drain, throttled, wait, join)}
    print(json.dumps(kinds[kind](contestant, int(count))))
