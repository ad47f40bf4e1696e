"""A request starts a long computation, and the browser follows it: `python examples/progress.py`.

Then open http://127.0.0.1:8000/. While it runs, try `prefork reload`, or kill a worker.
"""

import math
from pathlib import Path

from prefork import Cluster, Request, Response
from prefork.jobs import Queue, StoreError, current_job

STEP = 50_000

queue = Queue()


@queue.task(timeout=600)
def count_primes(millions: int) -> int:
    job, limit = current_job(), millions * 1_000_000
    job.log("Attempt %d: counting the primes under %d million", job.attempt, millions)
    divisors = [n for n in range(2, math.isqrt(limit) + 1) if all(n % d for d in range(2, math.isqrt(n) + 1))]
    found = 0
    for start in range(0, limit, STEP):
        end = start + STEP
        candidates = set(range(max(start, 2), end))
        for prime in divisors:
            candidates.difference_update(range(max(prime * prime, start + -start % prime), end, prime))
        found += len(candidates)
        if end % 1_000_000 == 0:
            job.log(f"{found:,} under {end:,}")
        job.progress(end, limit, f"{found:,} so far")
    return found


def handler(request: Request) -> Response:
    try:
        return _route(request)
    except StoreError:
        return Response({"error": "The job store cannot be used at the moment."}, status=503)


def _route(request: Request) -> Response:
    """prefork answers for /jobs/ID itself. It never shows a job's arguments or log, so this app does."""
    if (request.method, request.path) == ("POST", "/run"):
        if (millions := _whole_number(request, "millions", 1, 100)) is None:
            return Response({"error": "millions must be a whole number from 1 to 100."}, status=400)
        return Response({"id": count_primes.enqueue(millions).id}, status=202)
    if request.path.startswith("/log/") and (job := queue.get(request.path.removeprefix("/log/"))):
        if (offset := _whole_number(request, "offset", 0, 1_000_000)) is None:
            return Response({"error": "offset must be a whole number from 0 to 1,000,000."}, status=400)
        return Response({"millions": job.args[0], "lines": job.log(offset)})
    if request.path == "/":
        page = Path(__file__).with_suffix(".html").read_bytes()
        return Response(page, headers={"content-type": "text/html"})
    return Response({"error": "There is nothing here."}, status=404)


def _whole_number(request: Request, name: str, least: int, most: int) -> int | None:
    """None unless the query has one in that range. A browser's number field may send 10 as 10.0 or 1e1."""
    try:
        number = float(request.query.get(name, ""))
    except ValueError:
        return None
    return int(number) if number.is_integer() and least <= number <= most else None


if __name__ == "__main__":
    Cluster("progress:handler", workers=2, jobs="progress:queue", job_workers=2, jobs_path="/jobs").run()
