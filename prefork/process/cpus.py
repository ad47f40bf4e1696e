"""How many CPUs this process can really use: the tightest of its affinity and every cgroup quota above it."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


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
    for directory in _cgroup_directories(root):
        words = _read(directory / "cpu.max").split() or [
            _read(directory / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if all(word.isdecimal() and int(word) for word in words):  # "max" and "-1" mean no quota
            yield int(words[0]) / int(words[1])


def _cgroup_directories(root: Path) -> Iterator[Path]:
    """Our own cgroup and its ancestors, as far up as they are mounted."""
    groups = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind in groups and (kind == "cgroup2" or "cpu" in options.split(",")):
            top, mounted_at = mount.split()[3:5]
            below = groups[kind].relative_to(top) if groups[kind].is_relative_to(top) else Path()
            for step in (below, *below.parents):
                yield root / mounted_at.lstrip("/") / step


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
