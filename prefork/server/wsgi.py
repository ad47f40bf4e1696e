"""WSGI (PEP 3333)."""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prefork.http.errors import BadResponse
from prefork.http.head import CHUNKED, Head
from prefork.http.memo import Memo
from prefork.http.response import Preamble, preamble_for
from prefork.server.backlog import FileRange
from prefork.server.connection import Connection
from prefork.server.context import base_context
from prefork.server.faults import ClientGone, report
from prefork.server.lane import Lane
from prefork.server.origin import origin
from prefork.server.spool import Body, Spool

Environ = dict[str, Any]


class FileWrapper:
    def __init__(self, filelike: Any, blksize: int = 65536) -> None:
        self.filelike = filelike
        self.blksize = blksize

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        if data := self.filelike.read(self.blksize):
            return bytes(data)
        raise StopIteration

    def __getattr__(self, name: str) -> Any:
        if name in ("close", "seek", "seekable", "tell"):  # Frameworks seek in it to answer Range.
            return getattr(self.filelike, name)
        raise AttributeError(name)

    def as_range(self, most: int | None) -> FileRange | None:
        """The rest of the file, if the kernel can send it. A gzip file, say, has a descriptor but other bytes."""
        file = self.filelike
        if type(getattr(file, "raw", file)) is not io.FileIO:
            return None
        file.flush()
        facts = os.fstat(file.fileno())
        if not (stat.S_ISREG(facts.st_mode) and facts.st_blocks):  # files in /proc have no true size
            return None
        left = max(0, facts.st_size - file.tell())
        return FileRange(os.dup(file.fileno()), file.tell(), left if most is None else min(left, most))


class _Call:
    """The response side of one request."""

    conn: Connection
    preamble: Preamble | None = None
    begun = False
    ended = False
    _mute = False  # the response may have no body

    def start_response(
        self, status: str, headers: Iterable[Any], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if exc_info and exc_info[1]:
            if self.begun:
                raise exc_info[1].with_traceback(exc_info[2])
        elif self.preamble is not None:
            raise BadResponse("start_response was called twice without exc_info.")
        self.preamble = preamble_for(status, headers)
        return self.write

    def write(self, data: bytes, last: bool = False) -> None:
        conn = self.conn
        if type(data) is not bytes:
            data = as_bytes(data)
        if self.ended:
            if data and self.preamble and self.preamble.length is not None and not self._mute:
                raise BadResponse("The body is longer than its Content-Length.")
            return
        if conn.head is None:
            raise ClientGone("The client has gone.")
        if not self.begun:
            if self.preamble is None:
                raise BadResponse("The app gave a body without calling start_response.")
            self._mute = self.preamble.bodyless or conn.head.method == "HEAD"
            if last or self.preamble.length == len(data):
                conn.respond(self.preamble, data)
                self.begun = self.ended = True
                return
            conn.start(self.preamble)
        conn.write(data, last)
        self.begun = True
        self.ended = last or self._mute
        if conn.head:
            conn.lane.attend(conn)

    def send(self, result: Iterable[bytes]) -> None:
        if type(result) is FileWrapper and self.preamble and not self.begun:
            if file := result.as_range(self.preamble.length):
                self.conn.start(self.preamble, file.left)
                return self.conn.write(file, last=True)
        elif (
            type(result) in (list, tuple) or getattr(result, "streaming", None) is False
        ):  # as Django says it
            return self.write(b"".join(map(as_bytes, result)), last=True)
        for piece in result:
            if piece:
                self.write(piece)
                if self.ended and self._mute:
                    return
        if not self.ended:
            self.write(b"", last=True)


def as_bytes(data: object) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise BadResponse(f"A body must be bytes, not {type(data).__name__}.")
    return bytes(data)


def stream(conn: Connection, preamble: Preamble, pieces: Iterable[bytes]) -> None:
    """Send a body as it is produced, for a synchronous app that is not WSGI."""
    call = _Call()
    call.conn, call.preamble = conn, preamble
    call.send(pieces)


class WsgiAdapter:
    def __init__(self, app: Callable[..., Iterable[bytes]], lane: Lane) -> None:
        settings = lane.settings
        self._app = app
        self._new_context = base_context().copy
        self._addresses = lane.site.addresses
        self._allowed = {name.lower().encode() for name in settings.allow_header}
        self._keys = Memo(self._key_for)
        self._common: Environ = {
            "SCRIPT_NAME": settings.root_path.encode().decode("latin-1"),
            "SERVER_SOFTWARE": "prefork",
            "wsgi.version": (1, 0),
            "wsgi.input": None,
            "wsgi.input_terminated": True,
            "wsgi.errors": sys.stderr,
            "wsgi.file_wrapper": FileWrapper,
            "wsgi.multithread": settings.threads > 1,
            "wsgi.multiprocess": True,
            "wsgi.run_once": False,
        }

    def serve(self, conn: Connection, head: Head, body: Body, more: bool) -> None:
        if more:
            assert isinstance(body, bytes)
            Spool(conn, head, body, self.serve)
            return
        environ = (head.memo or self._describe(conn, head)).copy()
        if head.fields.length == CHUNKED:
            environ["CONTENT_LENGTH"] = str(len(body) if isinstance(body, bytes) else body.size)
        if type(body) is bytes:
            environ["wsgi.input"] = io.BytesIO(body)
            self._new_context().run(self._call, conn, head, environ)
        else:
            with body as environ["wsgi.input"]:  # type: ignore[union-attr]
                self._new_context().run(self._call, conn, head, environ)

    def _call(self, conn: Connection, head: Head, environ: Environ) -> None:
        call = _Call()
        call.conn = conn
        try:
            result = self._app(environ, call.start_response)
            if type(result) is list and len(result) == 1 and type(result[0]) is bytes:
                if call.preamble and not call.begun:
                    call.ended = True
                    return conn.respond(call.preamble, result[0])
                return call.send(result)
            try:
                call.send(result)
            finally:
                if close := getattr(result, "close", None):
                    close()
        except BaseException as error:
            report(conn, head, error)

    def _describe(self, conn: Connection, head: Head) -> Environ:
        fields = head.fields
        if fields.memo is None:
            fields.memo = self._describe_fields(conn, head)
        environ: Environ = fields.memo.copy()
        environ["REQUEST_METHOD"] = head.method
        environ["PATH_INFO"] = head.path("latin-1")
        environ["QUERY_STRING"] = head.query.decode("latin-1")
        environ["RAW_URI"] = environ["REQUEST_URI"] = head.target.decode("latin-1")
        environ["SERVER_PROTOCOL"] = "HTTP/1.1" if head.version == "1.1" else "HTTP/1.0"
        head.memo = environ
        return environ

    def _describe_fields(self, conn: Connection, head: Head) -> Environ:
        environ, keys = self._common.copy(), self._keys
        for name, value in head.fields.by_name.items():
            environ[keys[name]] = value.decode("latin-1")
        environ.pop("", None)
        client, environ["wsgi.url_scheme"] = origin(conn, head.fields)
        host, port = self._addresses[conn.listener]
        environ["SERVER_NAME"], environ["SERVER_PORT"] = (host, str(port)) if port else ("localhost", "80")
        environ["REMOTE_ADDR"], environ["REMOTE_PORT"] = (client[0], str(client[1])) if client else ("", "")
        return environ

    def _key_for(self, name: bytes) -> tuple[str, bool]:
        """The key is empty for a header that the app must not see."""
        key = name.decode().upper().replace("-", "_")
        # X_User would pass for the X-User that a proxy in front vouches for. The body is no longer chunked.
        if (b"_" in name and name not in self._allowed) or name == b"transfer-encoding":
            key = ""
        elif name not in (b"content-type", b"content-length"):
            key = "HTTP_" + key
        return key, len(name) < 64
