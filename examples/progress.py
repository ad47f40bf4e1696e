"""A request starts a long computation, and the browser follows it: `python examples/progress.py`.

Then open http://127.0.0.1:8000/. While it runs, try `prefork reload`, or kill a worker.
"""

import math
from pathlib import Path

from prefork import Cluster, Request, Response
from prefork.jobs import Queue, current_job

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
    """prefork answers for /jobs/ID itself. It never shows a job's log, so this app does."""
    if (request.method, request.path) == ("POST", "/run"):
        return Response({"id": count_primes.enqueue(_number(request, "millions", 1, 100)).id}, status=202)
    if request.path.startswith("/log/") and (job := queue.get(request.path.removeprefix("/log/"))):
        return Response(job.log(_number(request, "offset", 0, 10_000)))
    if request.path == "/":
        page = Path(__file__).with_suffix(".html").read_bytes()
        return Response(page, headers={"content-type": "text/html"})
    return Response([], status=404)


def _number(request: Request, name: str, least: int, most: int) -> int:
    text = request.query.get(name, "")[:9]
    return min(max(int(text), least), most) if text.isdecimal() else least


if __name__ == "__main__":
    Cluster("progress:handler", workers=2, jobs="progress:queue", job_workers=2, jobs_path="/jobs").run()
