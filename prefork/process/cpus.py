"""How many CPUs this process can really use: the tightest of its affinity and every cgroup quota above it."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from prefork.process import cgroups


def usable_cpus(root: Path = Path("/")) -> tuple[int, str]:
    """The count, and the reason for it in words."""
    present = os.cpu_count() or 1
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else present
    quota = min(_quotas(root), default=math.inf)
    if quota < count:
        return math.ceil(quota), f"the cgroup CPU quota is {quota:g}"
    if count < present:
        return count, f"CPU affinity allows {count} of {present} CPUs"
    return count, "one for each CPU"


def _quotas(root: Path) -> Iterator[float]:
    for directory in cgroups.directories("cpu", root):
        words = cgroups.read(directory / "cpu.max").split() or [
            cgroups.read(directory / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if all(word.isdecimal() and int(word) for word in words):  # "max" and "-1" mean no quota
            yield int(words[0]) / int(words[1])
