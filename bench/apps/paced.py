"""Requests that take a known time, and say which process answered."""

import os
import time

from bench.apps import as_asgi, as_wsgi

CPU_SECONDS = {"/quick": 0.001, "/steady": 0.002, "/slow": 0.2, "/pid": 0.01}
HOLD_SECONDS = 0.05
"""/hold keeps its worker or event loop for this long without using a CPU."""

time.sleep(float(os.environ.get("BENCH_IMPORT_SECONDS", 0)))


def _answer(path: str, body: bytes) -> bytes:
    if path == "/hold":
        time.sleep(HOLD_SECONDS)
    if path == "/stuck":
        time.sleep(10)
    until = time.thread_time() + CPU_SECONDS.get(path, 0)
    while time.thread_time() < until:
        pass
    return b"%d" % os.getpid()


wsgi, asgi = as_wsgi(_answer), as_asgi(_answer)
