"""An app's own Prometheus metrics, summed over its workers.

PROMETHEUS_MULTIPROC_DIR=$(mktemp -d) prefork serve examples.metered:app --hooks examples.metered
curl localhost:8000/ localhost:8000/metrics
"""

from functools import cache

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    generate_latest,
    multiprocess,
)

from prefork import CurrentWorker, ExitedWorker, Request, Response


@cache
def requests() -> Counter:
    """Made on first use, since a metric writes a file in every process that makes it."""
    return Counter("app_requests", "Requests that the app has answered.")


def app(request: Request) -> Response | str:
    if request.path == "/metrics":
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return Response(generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})
    requests().inc()
    return "Counted.\n"


def on_worker_start(worker: CurrentWorker) -> None:
    Gauge("app_workers", "Workers that are alive.", multiprocess_mode="livesum").set(1)


def on_worker_exit(worker: ExitedWorker) -> None:
    multiprocess.mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
