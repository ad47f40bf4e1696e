"""The targets by name."""

from functools import partial

from bench.results import Suite
from bench.rounds import Effort
from bench.targets import disruption, resources, speed

METHOD = """
Rates are taken with one worker pinned to one CPU, along with its master, and wrk on another with 64
keep-alive connections. Rows with several workers leave the server and the client unpinned. CPU time and
memory (PSS) are summed over a server's whole process tree; the kernel's socket buffers and page cache are in
nobody's figure. Memory added by a transfer is the rise in peak resident size.

The p99 rows send 250 requests a second over 64 keep-alive connections, and a 200 ms request twice a second,
to two workers. A server's own cost is its CPU time for a request, the kernel's share included, less that of
calling the app directly. The clients never retry.
"""

_WSGI_PEERS = ["gunicorn", "uvicorn WSGI", "granian WSGI"]

SUITE = Suite(
    "Targets",
    METHOD,
    {
        "counting": speed.counting,
        "hello-asgi": speed.hello_asgi,
        "hello-wsgi": speed.hello_wsgi,
        "flask": partial(speed.framework, "Flask", "WSGI", _WSGI_PEERS),
        "django": partial(speed.framework, "Django", "WSGI", _WSGI_PEERS),
        "fastapi": partial(speed.framework, "FastAPI", "ASGI", ["gunicorn ASGI", "uvicorn", "granian ASGI"]),
        "websocket": speed.websocket,
        "metrics": speed.metrics,
        "mixed": disruption.mixed,
        "reload": disruption.reload,
        "slow-reload": disruption.slow_reload,
        "kill": disruption.kill,
        "respawn": disruption.respawn,
        "memory": resources.memory,
        "preload": resources.preload,
        "gigabyte": resources.gigabyte,
        "stalled": resources.stalled,
        "idle-connections": resources.idle_connections,
        "idle-cpu": resources.idle_cpu,
    },
    Effort(seconds=0.5, rounds=5),
)
