"""Serving the files of a directory.

A file is reached from the directory one name at a time, and the kernel is never allowed to follow a symlink. So
nothing outside is opened, even if the tree changes meanwhile. A symlink counts as the place that it leads to,
which must pass the same rules.
"""

import errno
import mimetypes
import os
import stat
import time
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes
from wsgiref.handlers import format_date_time

from prefork.config import Settings
from prefork.errors import PreforkError
from prefork.http import conditions
from prefork.http.head import Head, Header
from prefork.http.response import preambles
from prefork.log import logger
from prefork.server.backlog import FileRange
from prefork.server.connection import Connection
from prefork.server.exchange import App
from prefork.server.lane import Lane
from prefork.server.mounts import mount

_INDEX = b"index.html"
_SMALL = 64 << 10  # Up to here, one send from memory is cheaper than a send and a sendfile.
_REMEMBERED = 64  # small files, each until the lane's next sweep
_SETTLED = 0.05  # A file's times move in ticks, so a second change within one tick would go unseen.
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


def mount_static(lane: Lane, app: App) -> App:
    """A directory at the root leaves to `app` whatever it does not have. Any other answers for its whole prefix."""
    found = directories(lane.settings).items()
    return mount(
        {prefix: _Directory(prefix, path, None if prefix else app).serve for prefix, path in found}, app
    )


class _Copy(NamedTuple):
    path: bytes
    version: tuple[int, ...]
    response: tuple[int | Header, ...]
    content: bytes


class _Directory:
    def __init__(self, prefix: str, path: str, otherwise: App | None) -> None:
        self._skip = len(prefix.encode())
        self._path = os.fsencode(path)
        self._otherwise = otherwise
        self._copies: dict[bytes, _Copy] = {}
        self._swept = 0.0

    def serve(self, conn: Connection, head: Head, body: bytes, more: bool) -> None:
        reads = head.method in ("GET", "HEAD") and head.upgrade != b"websocket"
        try:
            if reads and (self._send_copy(conn, head) or self._send_file(conn, head)):
                return
        except OSError as error:
            if error.errno not in _ABSENT:
                logger.error("Cannot read the static file %s: %s.", head.path(), error.strerror)
                return conn.fail()
        if self._otherwise:
            self._otherwise(conn, head, body, more)
        elif reads:
            conn.tell(404)
        else:
            conn.tell(405, "", ("allow", "GET, HEAD"))

    def _send_copy(self, conn: Connection, head: Head) -> bool:
        if self._swept != conn.lane.now:
            self._swept = conn.lane.now
            self._copies.clear()
        copy = self._copies.get(head.raw_path)
        if copy is None or not conditions.HEADERS.isdisjoint(head.fields.by_name):
            return False
        if _version(os.stat(copy.path)) != copy.version:
            return False
        conn.respond(preambles[copy.response], copy.content)
        return True

    def _send_file(self, conn: Connection, head: Head) -> bool:
        names = [unquote_to_bytes(name) for name in head.raw_path[self._skip :].split(b"/")[1:]]
        if names and not names[-1]:
            names[-1] = _INDEX
        fd = self._open(names or [_INDEX])
        try:
            facts = os.fstat(fd)
            if stat.S_ISDIR(facts.st_mode) or not names:
                os.close(self._open([*names, _INDEX]))
                # Without the slash, the page's relative links would miss.
                there = conn.lane.settings.root_path.encode() + head.raw_path + b"/"
                conn.tell(301, "", (b"location", there + b"?" + head.query if head.query else there))
            elif stat.S_ISREG(facts.st_mode):
                self._answer(conn, head, names, fd, facts)
            else:
                return False
        finally:
            os.close(fd)
        return True

    def _answer(
        self, conn: Connection, head: Head, names: list[bytes], fd: int, facts: os.stat_result
    ) -> None:
        size = facts.st_size
        etag, headers = _describe(names[-1], facts.st_mtime_ns, size)
        status, part = conditions.evaluate(
            head.fields.by_name, head.method == "GET", etag, facts.st_mtime_ns // 10**9, size
        )
        if status == 304:
            return conn.respond(preambles[304, (b"etag", etag)], b"")
        if status == 412:
            return conn.tell(412)
        if status == 416:
            return conn.tell(416, "", (b"content-range", b"bytes */%d" % size))
        response: tuple[int | Header, ...] = (status, *headers, (b"content-length", b"%d" % len(part)))
        if status == 206:
            response += ((b"content-range", b"bytes %d-%d/%d" % (part[0], part[-1], size)),)
        if len(part) > _SMALL:
            file = FileRange(os.dup(fd), part.start, len(part))
            conn.start(preambles[response])
            return conn.write(file, last=True)
        content = os.pread(fd, len(part), part.start)
        if len(content) < len(part):
            raise OSError(errno.EIO, "It shrank while it was being read")
        if status == 200 and len(self._copies) < _REMEMBERED and time.time() - facts.st_ctime > _SETTLED:
            self._copies[head.raw_path] = _Copy(
                b"/".join((self._path, *names)), _version(facts), response, content
            )
        conn.respond(preambles[response], content)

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


def _version(facts: os.stat_result) -> tuple[int, ...]:
    return facts.st_dev, facts.st_ino, facts.st_ctime_ns


@lru_cache(maxsize=1024)
def _describe(name: bytes, modified_ns: int, size: int) -> tuple[bytes, tuple[Header, ...]]:
    """The ETag, which is the same on every host that has the same copy, and the headers."""
    suffix = os.path.splitext(os.fsdecode(name))[1].lower()
    kind = _TYPES.get(suffix) or mimetypes.guess_type("file" + suffix)[0] or "application/octet-stream"
    etag = b'"%x-%x"' % (modified_ns, size)
    return etag, (
        (b"content-type", kind.encode() + (b"; charset=utf-8" if kind.startswith("text/") else b"")),
        (b"etag", etag),
        (b"last-modified", format_date_time(modified_ns // 10**9).encode()),
        (b"accept-ranges", b"bytes"),
        (b"x-content-type-options", b"nosniff"),
    )
