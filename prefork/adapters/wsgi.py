"""WSGI (PEP 3333)."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from functools import partial
from io import BytesIO, FileIO
from typing import Any, NamedTuple

from prefork.adapters.blocking import ENDED, UNSENT, BlockingAdapter, Responder, as_bytes
from prefork.adapters.faults import report
from prefork.adapters.spool import Body
from prefork.adapters.tls import wsgi_variables
from prefork.adapters.wsgi_socket import ENVIRON_KEY, AppSocket, advise_threads
from prefork.config import Settings
from prefork.http.answer import Answer
from prefork.http.errors import BadResponse
from prefork.http.head import Layout, is_small
from prefork.http.memo import Memo
from prefork.net.backlog import FileRange
from prefork.net.space import Space
from prefork.server.request import Request

Environ = dict[str, Any]

# Each has its place in a blank environ, so that a copy never has to grow.
_PER_REQUEST = (
    "PATH_INFO", "QUERY_STRING", "RAW_URI", "REMOTE_ADDR", "REMOTE_PORT", "REQUEST_METHOD", "REQUEST_URI",
    "SERVER_NAME", "SERVER_PORT", "SERVER_PROTOCOL", "wsgi.input", "wsgi.url_scheme",
)  # fmt: skip
_PROTOCOLS = {"1.0": "HTTP/1.0", "1.1": "HTTP/1.1", "2": "HTTP/2"}
# Iterators that run none of the app's code, so that nothing is held back by sending their pieces together.
_IN_MEMORY: tuple[type, ...] = (type(iter([])), type(iter(())))
_HIDDEN = ""  # the key for a header that the app must not see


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


class _WsgiResponder(Responder):
    __slots__ = ()

    def start_response(
        self, status: str, headers: Iterable[Any], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if self.answer is not None:
            if not (exc_info and exc_info[1]):
                raise BadResponse("start_response was called twice without exc_info.")
            if self.state is not UNSENT:
                raise exc_info[1].with_traceback(exc_info[2])
        self.answer = Answer(status, headers)
        return self.write

    def send(self, result: Iterable[bytes]) -> None:
        """Send what the app returned, and close it."""
        try:
            if isinstance(result, FileWrapper) and self._send_file(result):
                return
            if isinstance(pieces := iter(result), _IN_MEMORY):
                self.write(b"".join(map(as_bytes, pieces)), last=True)
            else:
                self.write_all(iter(pieces.__next__, object()))  # An iterator need not be iterable itself.
        finally:
            if close := getattr(result, "close", None):
                close()

    def _send_file(self, wrapper: FileWrapper) -> bool:
        if not (self.answer and self.state is UNSENT and (file := wrapper.as_range(self.answer.length))):
            return False
        self.request.start(self.answer, file.left)
        self.request.write(file, last=True)
        self.state = ENDED
        return True


class _Form(NamedTuple):
    """What follows from the names of a request's headers."""

    blank: Environ
    keys: list[str]  # for each of its values
    hides: bool  # some are _HIDDEN


class WsgiAdapter(BlockingAdapter):
    def __init__(self, app: Callable[..., Iterable[bytes]], settings: Settings, space: Space) -> None:
        super().__init__(space)
        self._app = app
        self._has_threads = settings.threads > 1
        self._first_context = copy_context()  # without what this thread will keep for itself
        self._allowed = {name.lower().encode() for name in settings.allow_header}
        self._forms: Memo[Layout, _Form] = Memo(self._make_form, is_small)
        self._keys: Memo[bytes, str] = Memo(self._make_key, lambda name: len(name) < 64)
        self._common: Environ = {
            **dict.fromkeys(_PER_REQUEST, ""),
            "SCRIPT_NAME": settings.root_path.encode().decode("latin-1"),
            "SERVER_SOFTWARE": "prefork",
            "wsgi.version": (1, 0),
            "wsgi.input_terminated": True,
            "wsgi.errors": sys.stderr,
            "wsgi.file_wrapper": FileWrapper,
            "wsgi.multithread": self._has_threads,
            "wsgi.multiprocess": True,
            "wsgi.run_once": False,
        }

    def call(self, request: Request, body: Body) -> None:
        environ = self._describe(request, body)
        responder = _WsgiResponder(request)
        try:
            if "HTTP_UPGRADE" in environ and request.head.wants_websocket:
                if self._has_threads:  # Only then has the user said that the app may be called twice at once.
                    sock = environ[ENVIRON_KEY] = AppSocket(request)
                    context = self._first_context.copy()
                    return sock.attend(partial(context.run, self._call_with_socket, environ, responder, sock))
                advise_threads()
            result = self._app(environ, responder.start_response)
            whole = result[0] if type(result) is list and len(result) == 1 else None
            if type(whole) is bytes and responder.state is UNSENT and responder.answer is not None:
                responder.state = ENDED
                request.respond(responder.answer, whole)
            else:
                responder.send(result)
        except BaseException as error:
            report(request, error)
        finally:
            if not isinstance(body, bytes):
                body.close()

    def _call_with_socket(self, environ: Environ, responder: _WsgiResponder, sock: AppSocket) -> None:
        try:
            responder.send(self._app(environ, responder.start_response))
        except BaseException as error:
            # These are how the libraries tell a server that there is no response.
            if not (sock.taken and isinstance(error, StopIteration | ConnectionError)):
                report(responder.request, error)

    def _describe(self, request: Request, body: Body) -> Environ:
        head, peer = request.head, request.peer
        blank, keys, hides = self._forms[head.layout]
        environ = blank.copy()
        environ.update(zip(keys, b"\n".join(head.values).decode("latin-1").split("\n")))  # noqa: B905
        if hides:
            del environ[_HIDDEN]
        environ["REQUEST_METHOD"] = head.method
        environ["SERVER_PROTOCOL"] = _PROTOCOLS[head.version]
        environ["RAW_URI"] = environ["REQUEST_URI"] = head.target.decode("latin-1")
        environ["PATH_INFO"] = head.path("latin-1")
        environ["QUERY_STRING"] = head.query.decode("latin-1")
        client, environ["wsgi.url_scheme"] = peer.origin(head)
        if client:
            environ["REMOTE_ADDR"], environ["REMOTE_PORT"] = client[0], f"{client[1]}"
        if peer.security:
            environ.update(wsgi_variables(peer.security))
        host, port = peer.server
        environ["SERVER_NAME"], environ["SERVER_PORT"] = (host, f"{port}") if port else ("localhost", "80")
        environ["wsgi.input"] = BytesIO(body) if isinstance(body, bytes) else body
        if head.length is None:  # The body is no longer chunked.
            environ["CONTENT_LENGTH"] = str(len(body) if isinstance(body, bytes) else body.size)
        return environ

    def _make_form(self, layout: Layout) -> _Form:
        keys = [*map(self._keys.__getitem__, (*layout.names, *layout.repeats))]
        return _Form(self._common | dict.fromkeys(keys), keys, _HIDDEN in keys)

    def _make_key(self, name: bytes) -> str:
        # X_User would pass for the X-User that a proxy in front vouches for.
        if (b"_" in name and name not in self._allowed) or name == b"transfer-encoding":
            return _HIDDEN
        key = name.decode().upper().replace("-", "_")
        return sys.intern(key if name in (b"content-type", b"content-length") else "HTTP_" + key)
