"""Finding this process's control groups, of version 1 or 2. Where there are none, every file reads as empty."""

from collections.abc import Iterator
from pathlib import Path


def directories(controller: str, root: Path) -> Iterator[Path]:
    """Our own cgroup and its ancestors, as far up as they are mounted. A limit on any of them binds us."""
    groups = {}
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            top, mounted_at = mount.split()[3:5]
            below = groups[kind].relative_to(top) if groups[kind].is_relative_to(top) else Path()
            for step in (below, *below.parents):
                yield root / mounted_at.lstrip("/") / step


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
