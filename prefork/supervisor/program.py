"""What the master's program was started with, so that a fresh interpreter can pass for a fork of it.

`prefork.worker.main_module` and `prefork.worker.template` are the other side.
"""

import os
import sys
from typing import Any

from prefork.process.channel import Message

_COVERAGE_OPTIONS = (
    "branch",
    "concurrency",
    "context",
    "cover_pylib",
    "include",
    "omit",
    "source_pkgs",
    "timid",
)


class Program:
    """`directory` is the working directory as the user typed it. Paths below it follow its symlinks at a reload."""

    def __init__(self, directory: str) -> None:
        self.extra_path: list[str] = []  # where else workers look for modules
        self._directory = directory
        self._real_directory = os.path.realpath(directory)
        self._description: Message | None = None

    def describe(self, native_path: list[str]) -> Message:
        """`native_path` is a fresh interpreter's `sys.path`.

        The first answer stands for good: a later release may have another virtualenv, and beside that one the
        master's own would look like something that the program had added.
        """
        if self._description is None:
            main = sys.modules["__main__"]
            file, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
            before, after = _added_to(native_path)
            self._description = {
                "argv": [str(each) for each in sys.argv],
                "orig_argv": sys.orig_argv,
                "main_file": self._as_typed(file) if file else None,
                "main_name": spec.name if spec and spec.name != "__main__" else None,
                "path_before": [self._as_typed(each) for each in (*before, *self.extra_path)],
                "path_after": [self._as_typed(each) for each in after],
                "coverage": _coverage_options(),
            }
        return self._description

    def _as_typed(self, path: str) -> str:
        path = os.path.join(self._real_directory, path)
        below = os.path.relpath(path, self._real_directory)
        return path if below.startswith(os.pardir) else os.path.normpath(os.path.join(self._directory, below))


def _added_to(native_path: list[str]) -> tuple[list[str], list[str]]:
    """The entries that this program has put before the standard library, and after it."""
    native, standard = set(map(os.path.realpath, native_path)), os.path.dirname(os.__file__)
    entries = [each for each in sys.path if isinstance(each, str)]
    middle = entries.index(standard) if standard in entries else 0

    def added(some: list[str]) -> list[str]:
        return [each for each in some if not each or os.path.realpath(each) not in native]

    return added(entries[:middle]), added(entries[middle:])


def _coverage_options() -> dict[str, Any] | None:
    """How coverage.py is measuring this process, if it is. It would follow a fork by itself, but not an exec."""
    kind = getattr(sys.modules.get("coverage"), "Coverage", None)
    if not (running := kind and kind.current()):
        return None
    option = running.get_option
    sources = [os.path.abspath(each) if os.path.isdir(each) else each for each in option("run:source") or ()]
    return {
        **{name: option(f"run:{name}") or None for name in _COVERAGE_OPTIONS},
        "source": sources or None,
        "data_file": os.path.abspath(option("run:data_file")),
        "config_file": running.config.config_file or False,
    }
