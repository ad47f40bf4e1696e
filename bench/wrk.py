"""One run of wrk against a loopback server. Only answers with a status below 400 count as served."""

import signal
import subprocess
import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bench.processes import LOAD_CPU, BenchError, CpuTime, Tree, cpu_clock, pinned, program
from bench.visitors import STRIDE, Visitors, first_number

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

    @property
    def rate(self) -> float:
        return self.served / self.seconds


def run(
    server: Tree | None,
    url: str,
    visitors: Visitors,
    *,
    seconds: float,
    connections: int = 64,
    cpus: Collection[int] = LOAD_CPU,
) -> Run:
    """Keep `url` busy with `visitors`, and return once `server`, if it is ours to watch, is idle again."""
    cpu = server.cpu if server else lambda: CpuTime(0, 0, 0)
    with tempfile.NamedTemporaryFile() as pool:
        pool.writelines(b"%d\n%b" % (len(template), template) for template in visitors.templates())
        pool.flush()
        command = [
            *(program("wrk"), "--threads", "1", "--connections", str(connections), "--script", str(_SCRIPT)),
            *("--duration", str(int(seconds) + 2), "--timeout", "60", url),
            *("--", pool.name, str(first_number()), str(STRIDE)),
        ]
        before = cpu()
        with subprocess.Popen(pinned(command, cpus), stdout=subprocess.PIPE, text=True) as wrk:
            assert wrk.stdout is not None
            if wrk.stdout.readline() != "started\n":
                raise BenchError(f"wrk could not start against {url}.")
            client_before = cpu_clock(wrk.pid)
            time.sleep(max(seconds - _HALF_A_CHECK, _HALF_A_CHECK))
            client_cpu = cpu_clock(wrk.pid) - client_before
            client_share = client_cpu / max(seconds - _HALF_A_CHECK, _HALF_A_CHECK)
            wrk.send_signal(signal.SIGINT)
            output = wrk.stdout.read()
        used = cpu() - before
    if "finished" not in output:
        raise BenchError(f"wrk ended with no result against {url}:\n{output}")
    answers, microseconds, refusals, broken = map(int, output.rpartition("finished")[2].split())
    if server:
        server.settle()
    elapsed = microseconds / 1e6
    return Run(answers - refusals, refusals + broken, elapsed, used, client_share * elapsed)
