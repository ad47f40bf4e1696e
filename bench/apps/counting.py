"""The counting example, also for servers that cannot run a handler."""

from bench.apps import as_asgi, as_wsgi
from examples import counting

handler = counting.handler


def _answer(path: str, body: bytes) -> bytes:
    return handler(None).encode()


wsgi, asgi = as_wsgi(_answer), as_asgi(_answer)
