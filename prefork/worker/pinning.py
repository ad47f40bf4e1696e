"""Keeping a release on the code that it started with, although its files are edited in place.

The first worker to import one of the app's modules adds the compiled code to a file that the release shares, and
later workers take it from there. So neither a replacement nor a rollback picks up a half-finished or broken deploy.
Installed packages are not pinned; for prefork itself, see `own_files`.
"""

import marshal
import os
import struct
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType

_SIZES = struct.Struct("=II")
_STANDARD = os.path.dirname(os.__file__) + os.sep


class _Pins:
    def __init__(self, fd: int) -> None:
        self._fd = fd  # opened for appending
        self._read = 0
        self._index: dict[str, tuple[str, int, int]] = {}  # by module: its file, and where its code is
        self._lock = threading.RLock()

    def look_up(self, name: str) -> tuple[str, int, int] | None:
        with self._lock:
            end = os.fstat(self._fd).st_size
            while self._read < end:
                key_size, code_size = _SIZES.unpack(os.pread(self._fd, _SIZES.size, self._read))
                at = self._read + _SIZES.size + key_size
                if at + code_size > end:
                    break
                module, path = marshal.loads(os.pread(self._fd, key_size, at - key_size))
                self._index.setdefault(module, (path, at, code_size))
                self._read = at + code_size
            return self._index.get(name)

    def code(self, name: str, path: str) -> CodeType | None:
        pin = self.look_up(name)
        return marshal.loads(os.pread(self._fd, pin[2], pin[1])) if pin and pin[0] == path else None

    def add(self, name: str, path: str, code: CodeType) -> None:
        key, data = marshal.dumps((name, path)), marshal.dumps(code)
        os.write(self._fd, _SIZES.pack(len(key), len(data)) + key + data)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if target is not None:
            return spec  # importlib.reload asks for the file as it is now
        if not (spec and spec.origin) and (pin := self.look_up(name)):  # The file has been deleted.
            return spec_from_file_location(name, pin[0], loader=Loader(name, pin[0], self))
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and is_the_apps(spec.origin):
            spec.loader = Loader(name, spec.origin, self)
        return spec


class Loader(SourceFileLoader):
    """Loads the app's own modules, and no others."""

    def __init__(self, name: str, path: str, pins: _Pins) -> None:
        super().__init__(name, path)
        self._pins = pins

    def get_code(self, fullname: str) -> CodeType | None:
        code = self._pins.code(fullname, self.path)
        if code is None and (code := super().get_code(fullname)):
            self._pins.add(fullname, self.path, code)
        return code

    def get_data(self, path: str) -> bytes:
        # A .pyc knows its source's size and whole second only, so it would hide a quick edit of the same size.
        if path.endswith(".pyc") and os.stat(path).st_mtime_ns <= os.stat(self.path).st_mtime_ns:
            raise OSError("older than its source")
        return super().get_data(path)


def is_the_apps(path: str) -> bool:
    return not (path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path)


def install(fd: int) -> None:
    """Keep pins in the file `fd`, and forget any earlier ones."""
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, _Pins)]
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Pins(fd))


def loader(name: str, path: str) -> SourceFileLoader:
    """For a file of the app's that no import would find."""
    return Loader(name, path, next(each for each in sys.meta_path if isinstance(each, _Pins)))
