"""What the adapters for synchronous apps share: each call gets a whole body, and a context of its own."""

from collections.abc import Iterable
from contextvars import Context, copy_context
from typing import Final

from prefork.adapters.faults import ClientGone
from prefork.adapters.spool import Body, Spool
from prefork.http.answer import BODYLESS, Answer
from prefork.http.errors import BadResponse
from prefork.net.space import Space
from prefork.server.request import Request

# asgiref's Local is a threading.local that happens to be kept in a context variable. Programs put connections
# there, and expect to find them again in the thread's next request.
_THREAD_LOCAL = "asgiref.local"

UNSENT: Final = "unsent"
STREAMING: Final = "streaming"
ENDED: Final = "ended"
MUTED: Final = "muted"  # it has ended, and may have no body, so whatever the app goes on to give is dropped


class BlockingAdapter:
    """Make it in the thread that will serve. `serve` is an `App`."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._context = copy_context()

    def serve(self, request: Request, body: Body | None = None) -> None:
        if body is None:
            if request.more:
                Spool(request, self._space, self.serve)
                return
            body = request.body
        context = self._context.copy()
        context.run(self.call, request, body)
        if context:
            self._keep_thread_locals(context)

    def call(self, request: Request, body: Body) -> None:
        raise NotImplementedError

    def _keep_thread_locals(self, context: Context) -> None:
        for variable, value in context.items():
            if variable.name == _THREAD_LOCAL and self._context.get(variable) is not value:
                self._context.run(variable.set, value)


def as_bytes(data: object) -> bytes:
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise BadResponse(f"A body must be bytes, not {type(data).__name__}.")
    return bytes(data)


class Responder:
    """A response that a synchronous app gives piece by piece. Each is sent before the app is asked for the next."""

    __slots__ = ("answer", "request", "state")

    def __init__(self, request: Request, answer: Answer | None = None) -> None:
        self.request = request
        self.answer = answer
        self.state = UNSENT

    def write(self, data: bytes, last: bool = False) -> None:
        if type(data) is not bytes:
            data = as_bytes(data)
        if self.state is ENDED or self.state is MUTED:
            if data and self.state is ENDED:
                raise BadResponse("The body is longer than its Content-Length.")
        elif self.request.over:
            raise ClientGone("The client has gone.")
        elif self.state is STREAMING or self._begin(data, last):
            self.request.write(data, last)
            if last:
                self.state = ENDED

    def write_all(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            if piece:
                self.write(piece)
                if self.state is MUTED:
                    return
        if self.state is not ENDED:
            self.write(b"", last=True)

    def _begin(self, data: bytes, last: bool) -> bool:
        """False if `data` was all that there is to send."""
        request, answer = self.request, self.answer
        if answer is None:
            raise BadResponse("The app gave a body without calling start_response.")
        mute = answer.status in BODYLESS or request.head.method == "HEAD"
        if last or answer.length == len(data):
            request.respond(answer, data)
        else:
            request.start(answer)
            if not mute:
                self.state = STREAMING
                return True
            request.write(b"")
        self.state = MUTED if mute else ENDED
        return False
