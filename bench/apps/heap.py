"""An app that builds a large heap when it is imported. /pid runs a full garbage collection."""

import gc
import os

from bench.apps import as_wsgi

CATALOGUE = [{"id": number, "tags": [number, str(number)]} for number in range(500_000)]


def _answer(path: str, body: bytes) -> bytes:
    if path == "/pid":
        gc.collect()
    return b"%d" % os.getpid()


wsgi = as_wsgi(_answer)
