"""Serving the files of a directory.

A file is reached from the directory one name at a time, and the kernel is never allowed to follow a symlink. So
nothing outside is opened, even if the tree changes meanwhile. A symlink counts as the place that it leads to,
which must pass the same rules.
"""

import errno
import mimetypes
import os
import stat
from urllib.parse import unquote_to_bytes

from prefork.adapters.mounts import mount
from prefork.config import Settings
from prefork.errors import PreforkError
from prefork.http import conditions
from prefork.http.answer import Answer, http_date
from prefork.log import logger
from prefork.net.backlog import FileRange
from prefork.server.request import App, Request

_INDEX = b"index.html"
_SMALL = 64 << 10  # Up to here, one send from memory is cheaper than a send and a sendfile.
_FOLDER = os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY)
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
}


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
        prefix: _Directory(prefix, path, settings.root_path, None if prefix else app).serve
        for prefix, path in directories(settings).items()
    }
    return mount(apps, app)


class _Directory:
    def __init__(self, prefix: str, path: str, root_path: str, otherwise: App | None) -> None:
        self._skip = len(prefix.encode())
        self._path = os.fsencode(path)
        self._root_path = root_path.encode()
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
        names = [unquote_to_bytes(name) for name in head.raw_path[self._skip :].split(b"/")[1:]]
        if names and not names[-1]:
            names[-1] = _INDEX
        fd = self._open(names or [_INDEX])
        try:
            facts = os.fstat(fd)
            if stat.S_ISDIR(facts.st_mode) or not names:
                os.close(self._open([*names, _INDEX]))
                # Without the slash, the page's relative links would miss.
                there = self._root_path + head.raw_path + b"/"
                request.tell(301, "", (b"location", there + b"?" + head.query if head.query else there))
            elif stat.S_ISREG(facts.st_mode):
                _answer(request, names[-1], fd, facts)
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
            if name[:1] in (b"", b".") or b"/" in name or b"\0" in name:
                raise FileNotFoundError(errno.ENOENT, "No such name is served")
        folder = os.open(self._path, _FOLDER)
        try:
            for name in names[:-1]:
                parent, folder = folder, os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                os.close(parent)
            return os.open(names[-1], _FILE, dir_fd=folder)
        finally:
            os.close(folder)


def _answer(request: Request, name: bytes, fd: int, facts: os.stat_result) -> None:
    size, modified = facts.st_size, facts.st_mtime_ns // 10**9
    etag = b'"%x-%x"' % (facts.st_mtime_ns, size)  # the same on every host that has the same copy
    status, part = conditions.evaluate(request.head, etag, modified, size)
    if status == 304:
        return request.respond(Answer(304, [(b"etag", etag)]), b"")
    if status == 412:
        return request.tell(412)
    if status == 416:
        return request.tell(416, "", (b"content-range", b"bytes */%d" % size))
    headers = [
        (b"content-type", _content_type(name)),
        (b"etag", etag),
        (b"last-modified", http_date(modified)),
        (b"accept-ranges", b"bytes"),
        (b"x-content-type-options", b"nosniff"),
        (b"content-length", b"%d" % len(part)),
    ]
    if status == 206:
        headers.append((b"content-range", b"bytes %d-%d/%d" % (part[0], part[-1], size)))
    if len(part) > _SMALL:
        file = FileRange(os.dup(fd), part.start, len(part))
        request.start(Answer(status, headers))
        return request.write(file, last=True)
    content = os.pread(fd, len(part), part.start)
    if len(content) < len(part):
        raise OSError(errno.EIO, "It shrank while it was being read")
    request.respond(Answer(status, headers), content)


def _content_type(name: bytes) -> bytes:
    suffix = os.path.splitext(os.fsdecode(name))[1].lower()
    kind = _TYPES.get(suffix) or mimetypes.guess_type("file" + suffix)[0] or "application/octet-stream"
    return kind.encode() + (b"; charset=utf-8" if kind.startswith("text/") else b"")
