"""Requests that take a known time, and say which process answered."""

import os
import time

from bench.apps import as_asgi, as_wsgi

CPU_SECONDS = {"/quick": 0.001, "/slow": 0.2, "/pid": 0.01}

time.sleep(float(os.environ.get("BENCH_IMPORT_SECONDS", 0)))


def _answer(path: str, body: bytes) -> bytes:
    until = time.perf_counter() + CPU_SECONDS.get(path, 0)
    while time.perf_counter() < until:
        pass
    return b"%d" % os.getpid()


wsgi, asgi = as_wsgi(_answer), as_asgi(_answer)
