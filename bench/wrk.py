"""One run of wrk against a loopback server. Only answers with a status below 400 count as served."""

import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bench.processes import LOAD_CPU, BenchError, CpuTime, Tree, cpu_clock, pinned

UNIQUE = "@@@@@@@@"
"""In a request, this stands for eight characters that differ from one request to the next."""

_DISTINCT_REQUESTS = 20_000
_SCRIPT = Path(__file__).with_name("wrk.lua")
# wrk takes whole seconds only, but obeys SIGINT at its next check, which it makes every 100 ms.
_HALF_A_CHECK = 0.05


@dataclass(frozen=True)
class Run:
    """What a load generator saw, and the CPU that the server used meanwhile."""

    served: int
    errors: int
    seconds: float
    cpu: CpuTime
    client_cpu: float
    p50: float = 0.0
    p99: float = 0.0

    @property
    def rate(self) -> float:
        return self.served / self.seconds


def run(
    server: Tree,
    url: str,
    request: bytes,
    *,
    seconds: float,
    connections: int = 64,
    cpus: Collection[int] = LOAD_CPU,
) -> Run:
    """Send `request` over and over to `url`, and return once `server` has gone idle again."""
    if shutil.which("wrk") is None:
        raise BenchError("wrk is not installed. On Debian or Ubuntu, run `apt install wrk`.")
    with tempfile.NamedTemporaryFile() as template:
        template.write(request)
        template.flush()
        distinct = _DISTINCT_REQUESTS if UNIQUE.encode() in request else 1
        command = [
            *("wrk", "--threads", "1", "--connections", str(connections), "--script", str(_SCRIPT)),
            *(
                "--duration",
                str(int(seconds) + 2),
                "--timeout",
                "60",
                url,
                "--",
                template.name,
                str(distinct),
            ),
        ]
        before = server.cpu()
        with subprocess.Popen(pinned(command, cpus), stdout=subprocess.PIPE, text=True) as wrk:
            assert wrk.stdout is not None
            if wrk.stdout.readline() != "started\n":
                raise BenchError(f"wrk could not start against {url}.")
            client_before = cpu_clock(wrk.pid)
            time.sleep(max(seconds - _HALF_A_CHECK, _HALF_A_CHECK))
            wrk.send_signal(signal.SIGINT)
            output = wrk.stdout.read()
            client_cpu = cpu_clock(wrk.pid) - client_before
        used = server.cpu() - before
    if "finished" not in output:
        raise BenchError(f"wrk ended with no result against {url}:\n{output}")
    answers, duration, refusals, broken, p50, p99 = map(int, output.rpartition("finished")[2].split())
    server.settle()
    return Run(answers - refusals, refusals + broken, duration / 1e6, used, client_cpu, p50 / 1e6, p99 / 1e6)
