"""One contestant on one store, in a process of its own: `python -m bench.jobs.trial APP JOBS`.

Jobs are enqueued with no worker running, then drained, and then sent one by one to idle workers.
"""

import importlib
import json
import random
import statistics
import sys
import time
from typing import cast

from bench.jobs.apps import App
from bench.processes import Tree, prepare
from bench.rounds import Figures

SINGLE, BULK, DRAIN, LAG, IDLE = "one at a time", "in bulk", "drain", "lag", "idle"
SINGLY = 1500
LAG_SAMPLES = 25
LAG_SECONDS = 1.0


def run(app: App, jobs: int) -> Figures:
    singly = min(SINGLY, jobs // 2)
    app.enqueue(0)  # Connecting is not part of the rate.
    began = time.perf_counter()
    for number in range(singly):
        app.enqueue(number)
    between = time.perf_counter()
    app.enqueue_bulk(jobs)
    figures = {SINGLE: singly / (between - began), BULK: jobs / (time.perf_counter() - between)}
    with Tree([sys.executable, *app.WORK], env={"BENCH_WORKER": "1"}) as workers:
        figures[DRAIN] = drain_rate(app, workers, 1 + singly + jobs)
        figures[LAG] = median_lag(app) * 1000
        before = workers.cpu()
        time.sleep(0.3)
        figures[IDLE] = (workers.cpu() - before).total / 0.3 * 100
    return figures


def drain_rate(app: App, workers: Tree, total: int) -> float:
    """The clock starts a tenth of the way in, so that starting the workers is not part of the rate."""

    def reach(goal: int) -> tuple[int, float]:
        def reached() -> bool:
            time.sleep(0.007)
            return app.results_stored() >= goal

        workers.wait_until(reached, "store every result")
        return app.results_stored(), time.perf_counter()

    (first, began), (last, ended) = reach(total // 10), reach(total)
    return (last - first) / (ended - began)


def median_lag(app: App) -> float:
    """The producer sleeps after each enqueue, so that fetching the result does not compete with the job."""
    lags: list[float] = []
    deadline = time.monotonic() + LAG_SECONDS
    while len(lags) < 5 or (len(lags) < LAG_SAMPLES and time.monotonic() < deadline):
        fetch = app.enqueue_lag()
        time.sleep(random.uniform(0.012, 0.022))
        lags.append(fetch())
    return statistics.median(lags)


if __name__ == "__main__":
    prepare()
    print(
        json.dumps(
            run(cast(App, importlib.import_module(f"bench.jobs.apps.{sys.argv[1]}")), int(sys.argv[2]))
        )
    )
