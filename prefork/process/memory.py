"""How much more memory this process and its children can take: the least that the host or any cgroup has left."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from prefork.process import cgroups


class _Files(NamedTuple):
    limit: str
    usage: str
    cache: str  # a pattern for the lines of memory.stat that count file pages, which the kernel can drop


_VERSIONS = (
    _Files("memory.max", "memory.current", "(?:in)?active_file"),
    _Files("memory.limit_in_bytes", "memory.usage_in_bytes", "total_(?:in)?active_file"),
)


def free_memory(root: Path = Path("/")) -> float:
    """In bytes, without swapping. Infinite where the system does not say."""
    host = re.findall(r"(?m)^MemAvailable: +(\d+) kB", cgroups.read(root / "proc/meminfo"))
    return min([*(int(each) << 10 for each in host), *_left_in_cgroups(root)], default=math.inf)


def _left_in_cgroups(root: Path) -> Iterator[int]:
    for directory in cgroups.directories("memory", root):
        for files in _VERSIONS:
            limit, usage = (cgroups.read(directory / name).strip() for name in (files.limit, files.usage))
            if limit.isdecimal() and usage.isdecimal():  # "max" means no limit
                cache = re.findall(rf"(?m)^{files.cache} (\d+)", cgroups.read(directory / "memory.stat"))
                yield int(limit) - int(usage) + sum(map(int, cache))
