"""WSGI (PEP 3333)."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO, FileIO
from typing import Any

from prefork.http.errors import BadResponse
from prefork.http.head import Head
from prefork.http.memo import Memo
from prefork.http.response import Preamble, preamble_for
from prefork.server.backlog import FileRange
from prefork.server.blocking import BlockingAdapter
from prefork.server.connection import Connection
from prefork.server.faults import ClientGone, report
from prefork.server.lane import Lane
from prefork.server.origin import origin
from prefork.server.spool import Body

Environ = dict[str, Any]

_PER_REQUEST = (
    "PATH_INFO", "QUERY_STRING", "RAW_URI", "REMOTE_ADDR", "REMOTE_PORT", "REQUEST_METHOD", "REQUEST_URI",
    "SERVER_NAME", "SERVER_PORT", "SERVER_PROTOCOL", "wsgi.input", "wsgi.url_scheme",
)  # fmt: skip

_UNSENT, _STREAMING, _ENDED, _MUTED = range(4)  # A muted response has ended, and may have no body.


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
        if type(getattr(file, "raw", file)) is not FileIO:
            return None
        file.flush()
        facts = os.fstat(file.fileno())
        if not (stat.S_ISREG(facts.st_mode) and facts.st_blocks):  # files in /proc have no true size
            return None
        left = max(0, facts.st_size - file.tell())
        return FileRange(os.dup(file.fileno()), file.tell(), left if most is None else min(left, most))


class _Call:
    """The response side of one request."""

    __slots__ = ("conn", "preamble", "state")
    conn: Connection
    preamble: Preamble | None
    state: int

    def start_response(
        self, status: str, headers: Iterable[Any], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if self.preamble is not None:
            if not (exc_info and exc_info[1]):
                raise BadResponse("start_response was called twice without exc_info.")
            if self.state:
                raise exc_info[1].with_traceback(exc_info[2])
        self.preamble = preamble_for(status, headers)
        return self.write

    def write(self, data: bytes, last: bool = False) -> None:
        conn = self.conn
        if type(data) is not bytes:
            data = as_bytes(data)
        if self.state >= _ENDED:
            if data and self.state == _ENDED:
                raise BadResponse("The body is longer than its Content-Length.")
        elif conn.head is None:
            raise ClientGone("The client has gone.")
        elif self.state or self._begin(conn.head, data, last):
            conn.write(data, last)
            if last:
                self.state = _ENDED
            elif conn.head:
                conn.lane.attend(conn)

    def _begin(self, head: Head, data: bytes, last: bool) -> bool:
        """False if `data` was all that there is to send."""
        preamble = self.preamble
        if preamble is None:
            raise BadResponse("The app gave a body without calling start_response.")
        mute = preamble.bodyless or head.method == "HEAD"
        if last or preamble.length == len(data):
            self.conn.respond(preamble, data)
        else:
            self.conn.start(preamble)
            if not mute:
                self.state = _STREAMING
                return True
            self.conn.write(b"")
        self.state = _MUTED if mute else _ENDED
        return False

    def send(self, result: Iterable[bytes]) -> None:
        kind = type(result)
        if kind is list or kind is tuple or getattr(result, "streaming", None) is False:  # as Django says it
            return self.write(b"".join(map(as_bytes, result)), last=True)
        if isinstance(result, FileWrapper) and self.preamble and not self.state:  # noqa: SIM102
            if file := result.as_range(self.preamble.length):
                self.conn.start(self.preamble, file.left)
                self.conn.write(file, last=True)
                self.state = _ENDED
                return
        for piece in result:
            if piece:
                self.write(piece)
                if self.state == _MUTED:
                    return
        if self.state < _ENDED:
            self.write(b"", last=True)


def as_bytes(data: object) -> bytes:
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise BadResponse(f"A body must be bytes, not {type(data).__name__}.")
    return bytes(data)


def stream(conn: Connection, preamble: Preamble, pieces: Iterable[bytes]) -> None:
    """Send a body as it is produced, for a synchronous app that is not WSGI."""
    call = _Call()
    call.conn, call.preamble, call.state = conn, preamble, _UNSENT
    call.send(pieces)


class WsgiAdapter(BlockingAdapter):
    def __init__(self, app: Callable[..., Iterable[bytes]], lane: Lane) -> None:
        settings = lane.settings
        self._app = app
        super().__init__()
        self._servers = [
            (host, str(port)) if port else ("localhost", "80") for host, port in lane.site.addresses
        ]
        self._allowed = {name.lower().encode() for name in settings.allow_header}
        self._layouts = Memo(self._lay_out)
        self._common: Environ = {
            **dict.fromkeys(_PER_REQUEST, ""),
            "SCRIPT_NAME": settings.root_path.encode().decode("latin-1"),
            "SERVER_SOFTWARE": "prefork",
            "wsgi.version": (1, 0),
            "wsgi.input_terminated": True,
            "wsgi.errors": sys.stderr,
            "wsgi.file_wrapper": FileWrapper,
            "wsgi.multithread": settings.threads > 1,
            "wsgi.multiprocess": True,
            "wsgi.run_once": False,
        }

    def _call(self, conn: Connection, head: Head, body: Body) -> None:
        environ = head.memo.copy() if head.memo else self._describe(conn, head)
        environ["wsgi.input"] = BytesIO(body) if isinstance(body, bytes) else body
        if head.has_body:
            environ["CONTENT_LENGTH"] = str(len(body) if isinstance(body, bytes) else body.size)
        call = _Call()
        call.conn, call.preamble, call.state = conn, None, _UNSENT
        app = self._app
        try:
            result = app(environ, call.start_response)
            if type(result) is list and len(result) == 1 and type(result[0]) is bytes and not call.state:  # noqa: SIM102
                if call.preamble is not None:
                    call.state = _ENDED
                    return conn.respond(call.preamble, result[0])
            try:
                call.send(result)
            finally:
                if close := getattr(result, "close", None):
                    close()
        except BaseException as error:
            report(conn, head, error)
        finally:
            if head.has_body and not isinstance(body, bytes):
                body.close()

    def _describe(self, conn: Connection, head: Head) -> Environ:
        """What a head or its fields come to is kept only once they have come twice, as most never do."""
        fields = head.fields
        if fields.memo:
            environ: Environ = fields.memo.copy()
        else:
            blank, keys, hides = self._layouts[tuple(fields.by_name)]
            environ = blank.copy()
            environ.update(zip(keys, b"\n".join(fields.by_name.values()).decode("latin-1").split("\n")))  # noqa: B905
            if hides:
                del environ[""]
            client, environ["wsgi.url_scheme"] = origin(conn, fields)
            if client:
                environ["REMOTE_ADDR"], environ["REMOTE_PORT"] = client[0], str(client[1])
            environ["SERVER_NAME"], environ["SERVER_PORT"] = self._servers[conn.listener]
            fields.memo = False if fields.memo is None else environ.copy()
        target = environ["RAW_URI"] = environ["REQUEST_URI"] = head.target.decode("latin-1")
        path, _, environ["QUERY_STRING"] = target.partition("?")
        environ["PATH_INFO"] = head.path("latin-1") if "%" in path else path
        environ["REQUEST_METHOD"] = head.method
        environ["SERVER_PROTOCOL"] = "HTTP/1.1" if head.version == "1.1" else "HTTP/1.0"
        head.memo = False if head.memo is None else environ.copy()
        return environ

    def _lay_out(self, names: tuple[bytes, ...]) -> tuple[tuple[Environ, list[str], bool], bool]:
        """An environ with a place for each of these headers, their keys, and whether any must be hidden."""
        keys = [*map(self._key_for, names)]
        return (self._common | dict.fromkeys(keys), keys, "" in keys), sum(map(len, names)) < 1024

    def _key_for(self, name: bytes) -> str:
        """The key is empty for a header that the app must not see."""
        key = name.decode().upper().replace("-", "_")
        # X_User would pass for the X-User that a proxy in front vouches for. The body is no longer chunked.
        if (b"_" in name and name not in self._allowed) or name == b"transfer-encoding":
            key = ""
        elif name not in (b"content-type", b"content-length"):
            key = "HTTP_" + key
        return key
