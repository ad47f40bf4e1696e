"""Keeping a release on the prefork that it started with, although another is installed in its place.

The template has imported half of the package. Workers import the rest as they need it, and another version's would
not fit. So the template copies the package into a file that its workers share, and they turn to the copy for
whatever has changed on disk since the template began.
"""

import marshal
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType

from prefork.process import system

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class OwnFiles:
    """The finder of prefork's modules. Until `copy` has been called, they all come from disk."""

    def __init__(self) -> None:
        self._since = time.time()
        self._fd = system.anonymous_file("prefork")
        self._copy: dict[str, bytes] = {}  # by path; read only once something has changed
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def copy(self) -> None:
        """Only the first call does anything. Workers that were forked before it have the copy too."""
        if os.fstat(self._fd).st_size:
            return
        contents = {}
        with suppress(OSError):  # --user may be unable to read them, and then so are the workers.
            for directory, _, names in os.walk(_PACKAGE):
                for name in () if directory.endswith("__pycache__") else names:
                    with open(path := os.path.join(directory, name), "rb", buffering=0) as file:
                        contents[path] = file.read()
        with suppress(OSError):
            os.write(self._fd, marshal.dumps(contents))

    def former(self, path: str) -> bytes | None:
        """What the file held, if it has since been changed or deleted."""
        if self._is_untouched(path):
            return None
        if not self._copy:
            with suppress(EOFError):
                self._copy = marshal.loads(os.pread(self._fd, os.fstat(self._fd).st_size, 0))
        return self._copy.get(path)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("prefork."):
            return None
        stem = os.path.join(_PACKAGE, *name.split(".")[1:])
        files = (os.path.join(stem, "__init__.py"), f"{stem}.py")
        found = [*filter(self._is_untouched, files)] or [
            each for each in files if self.former(each) is not None
        ]
        return (
            spec_from_file_location(name, found[0], loader=_Loader(name, found[0], self)) if found else None
        )

    def _is_untouched(self, path: str) -> bool:
        try:
            return os.stat(path).st_ctime < self._since
        except OSError:
            return False


class _Loader(SourceFileLoader):
    """Also serves `pkgutil.get_data`."""

    def __init__(self, name: str, path: str, files: OwnFiles) -> None:
        super().__init__(name, path)
        self._files = files

    def get_code(self, fullname: str) -> CodeType | None:
        source = self._files.former(self.path)
        return super().get_code(fullname) if source is None else self.source_to_code(source, self.path)

    def get_data(self, path: str) -> bytes:
        data = None if path.endswith(".pyc") else self._files.former(path)
        return super().get_data(path) if data is None else data
