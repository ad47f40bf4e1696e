"""Serving the files of a directory.

A file is reached from the directory one name at a time, and the kernel is never allowed to follow a symlink. So
nothing outside is opened, even if the tree changes meanwhile. A symlink counts as the place that it leads to,
which must pass the same rules.
"""

import errno
import fnmatch
import mimetypes
import os
import re
import stat
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from prefork.adapters.mounts import mount
from prefork.config import Settings
from prefork.errors import PreforkError
from prefork.http import codings, conditions
from prefork.http.answer import Answer, http_date
from prefork.http.head import PERCENT, Head
from prefork.log import logger
from prefork.net.backlog import FileRange
from prefork.server.request import App, Request

_INDEX = b"index.html"
_SMALL = 64 << 10  # Up to here, one send from memory is cheaper than a send and a sendfile.
_DOT, _SLASH = b"./"
_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # Opening a named pipe would wait.
_MAYBE_SYMLINK = (errno.ELOOP, errno.ENOTDIR)
_ABSENT = (*_MAYBE_SYMLINK, errno.ENOENT, errno.ENAMETOOLONG, errno.EACCES, errno.ENXIO)
# What the web depends on, and Python 3.11 knows only if the system does.
_TYPES = {
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".map": "application/json",
    ".webp": "image/webp",
    ".woff": "font/woff",
    ".woff2": "font/woff2",
    ".gz": "application/gzip",
    ".wasm": "application/wasm",
}
_SIBLINGS = {b"br": b".br", b"zstd": b".zst", b"gzip": b".gz"}  # the smallest, as a rule, comes first
_FOR_EVER = b"max-age=31536000, immutable"
# As Django's manifest storage and webpack put a hash of the content in a name. Digits alone could be a date.
_HAS_HASH = re.compile(
    rb"\.(?=\d*+[a-f])(?=[a-f]*+\d)[0-9a-f]{8,64}+(?:\.\w+)?\.(?:m?js|css|woff2?)\Z"
).search
_LINES = (
    b"content-type: %b\r\netag: %b\r\nlast-modified: %b\r\ncache-control: %b\r\naccept-ranges: bytes\r\n"
    b"x-content-type-options: nosniff\r\ncontent-length: %d\r\n%b"
)
_ANSWERS = {status: Answer(status) for status in (200, 206, 304)}


class _Kind(NamedTuple):
    content_type: bytes
    compressible: bool


class _Sibling(NamedTuple):
    """A compressed copy of a file, open."""

    coding: bytes
    fd: int
    facts: os.stat_result


_UNKNOWN = _Kind(b"application/octet-stream", False)


@cache
def _kinds() -> dict[bytes, _Kind]:
    """By suffix, in lower case and with no dot."""
    if not mimetypes.inited:
        mimetypes.init()
    kinds = {}
    for suffix, name in (mimetypes.types_map | _TYPES).items():
        content_type = name.encode()
        charset = b"; charset=utf-8" if name.startswith("text/") else b""
        kinds[os.fsencode(suffix[1:])] = _Kind(content_type + charset, codings.is_compressible(content_type))
    return kinds


def directories(settings: Settings) -> dict[str, str]:
    """The directory for each URL prefix, once it is known to be there."""
    found = {}
    for each in settings.static:
        prefix, _, directory = each.partition("=")
        found[prefix] = path = os.path.abspath(os.path.expanduser(directory))
        if not os.path.isdir(path):
            raise PreforkError(f"Cannot serve {prefix or '/'} (--static): {path} is not a directory.")
    return found


def mount_static(settings: Settings, app: App) -> App:
    """A directory at the root leaves to `app` whatever it does not have. Any other answers for its whole prefix."""
    apps = {
        prefix: _Directory(prefix, path, settings, None if prefix else app).serve
        for prefix, path in directories(settings).items()
    }
    return mount(apps, app)


class _Directory:
    def __init__(self, prefix: str, path: str, settings: Settings, otherwise: App | None) -> None:
        self._skip = len(prefix.encode())
        self._path = os.fsencode(path).rstrip(b"/") + b"/"
        self._root_path = settings.root_path.encode()
        self._kinds = _kinds()
        age = int(settings.static_max_age)
        self._caching = b"max-age=%d" % age if age else b"no-cache"
        patterns = "|".join(map(fnmatch.translate, settings.static_immutable))
        self._is_immutable = re.compile(patterns.encode()).match if patterns else None
        self._otherwise = otherwise

    def serve(self, request: Request) -> None:
        head = request.head
        reads = head.method in ("GET", "HEAD") and not head.wants_websocket
        try:
            if reads and self._send_file(request):
                return
        except OSError as error:
            if error.errno not in _ABSENT:
                logger.error("Cannot read the static file %s: %s.", head.path(), error.strerror)
                return request.fail()
        if self._otherwise:
            self._otherwise(request)
        elif reads:
            request.tell(404)
        else:
            request.tell(405, "", ("allow", "GET, HEAD"))

    def _send_file(self, request: Request) -> bool:
        head = request.head
        names = head.raw_path[self._skip :].split(b"/")[1:]
        if PERCENT in head.raw_path:
            names = [*map(unquote_to_bytes, names)]
        if names and not names[-1]:
            names[-1] = _INDEX
        fd = self._open(names or [_INDEX])
        try:
            facts = os.fstat(fd)
            if names and stat.S_ISREG(facts.st_mode):
                self._answer(request, names, fd, facts)
            elif stat.S_ISDIR(facts.st_mode) or not names:
                os.close(self._open([*names, _INDEX]))
                # Without the slash, the page's relative links would miss.
                there = self._root_path + head.raw_path + b"/"
                request.tell(301, "", (b"location", there + b"?" + head.query if head.query else there))
            else:
                return False
        finally:
            os.close(fd)
        return True

    def _open(self, names: list[bytes]) -> int:
        try:
            return self._open_beneath(names)
        except OSError as error:
            if error.errno not in _MAYBE_SYMLINK:
                raise
        target = os.path.realpath(os.path.join(self._path, *names), strict=True)
        return self._open_beneath(os.path.relpath(target, os.path.realpath(self._path)).split(b"/"))

    def _open_beneath(self, names: list[bytes]) -> int:
        for name in names:
            if not name or name[0] == _DOT or _SLASH in name or 0 in name:
                raise FileNotFoundError(errno.ENOENT, "No such name is served")
        # O_NOFOLLOW guards the last name of a path, which is all that the first step needs.
        if len(names) == 1:
            return os.open(self._path + names[0], _FILE)
        folder = os.open(self._path + names[0], _FOLDER)
        try:
            for name in names[1:-1]:
                parent, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
                os.close(parent)
            return os.open(names[-1], _FILE, dir_fd=folder)
        finally:
            os.close(folder)

    def _answer(self, request: Request, names: list[bytes], fd: int, facts: os.stat_result) -> None:
        head, name = request.head, names[-1]
        _, dot, suffix = name.rpartition(b".")
        content_type, compressible = self._kinds.get(suffix.lower(), _UNKNOWN) if dot else _UNKNOWN
        immutable = _HAS_HASH(name) or (self._is_immutable and self._is_immutable(head.raw_path))
        caching = _FOR_EVER if immutable else self._caching
        if not compressible:
            _send(request, fd, facts, content_type, caching)
        elif sibling := self._sibling(head, names, facts):
            try:
                _send(request, sibling.fd, sibling.facts, content_type, caching, codings.VARY, sibling.coding)
            finally:
                os.close(sibling.fd)
        else:
            _send(request, fd, facts, content_type, caching, codings.VARY)

    def _sibling(self, head: Head, names: list[bytes], original: os.stat_result) -> _Sibling | None:
        """One that is older than the file is left from an earlier version of it. A range is always of the file."""
        if b"range" in head.layout.places:
            return None
        path = self._path + b"/".join(names)
        for coding in codings.accepted(head.get(b"accept-encoding"), _SIBLINGS):
            if not os.access(path + _SIBLINGS[coding], os.F_OK):  # far cheaper than an open that raises
                continue
            try:
                fd = self._open([*names[:-1], names[-1] + _SIBLINGS[coding]])
            except OSError:
                continue
            facts = os.fstat(fd)
            if stat.S_ISREG(facts.st_mode) and int(facts.st_mtime) >= int(original.st_mtime):
                return _Sibling(coding, fd, facts)
            os.close(fd)
        return None


def _send(
    request: Request,
    fd: int,
    facts: os.stat_result,
    content_type: bytes,
    caching: bytes,
    vary: bytes = b"",
    coding: bytes = b"",
) -> None:
    size, modified = facts.st_size, facts.st_mtime_ns // 10**9
    # The same on every host that has the same copy.
    etag = b'"%x-%x%b"' % (facts.st_mtime_ns, size, coding and b"-" + coding)
    status, part = conditions.evaluate(request.head, etag, modified, size)
    if status == 304:
        lines = b"etag: %b\r\ncache-control: %b\r\n%b" % (etag, caching, vary)
        return request.respond(_ANSWERS[304].with_lines(lines, None), b"")
    if status == 412:
        return request.tell(412)
    if status == 416:
        return request.tell(416, "", (b"content-range", b"bytes */%d" % size))
    length = len(part)
    lines = _LINES % (content_type, etag, http_date(modified), caching, length, vary)
    if coding:
        lines = lines.replace(b"accept-ranges: bytes", b"content-encoding: " + coding)
    if status == 206:
        lines += b"content-range: bytes %d-%d/%d\r\n" % (part[0], part[-1], size)
    answer = _ANSWERS[status].with_lines(lines, length)
    if length > _SMALL:
        file = FileRange(os.dup(fd), part.start, length)
        request.start(answer)
        return request.write(file, last=True)
    content = os.pread(fd, length, part.start)
    if len(content) < length:
        raise OSError(errno.EIO, "It shrank while it was being read")
    request.respond(answer, content)
