"""The rows on the promises, by name."""

from functools import partial

from bench.promises import disruption, resources
from bench.results import Suite
from bench.rounds import Effort

METHOD = """
These are the first four [promises](promises.md); the fifth is the table on speed. Two workers share all the
CPUs with clients that never retry. For the p99, 250 requests a second come on 64 kept-alive connections, and a
200 ms request twice a second. gunicorn's sync workers close every connection, which is why it does well there
and on a kill. A kill's figure is the worst of its turns.
Stalled clients are silent, stop halfway through a head or a body, or never read their answer.
"""

_PEERS = {"wsgi": ("granian", "gunicorn"), "asgi": ("h2corn", "uvicorn")}
_KEEPING_ALIVE = {"wsgi": ("granian",), "asgi": ("h2corn", "uvicorn")}

SUITE = Suite(
    "Promises",
    METHOD,
    {
        "mixed": partial(disruption.mixed, _PEERS),
        "reload": disruption.reload,
        "slow-reload": disruption.slow_reload,
        "kill": partial(disruption.kill, _PEERS),
        "respawn": disruption.respawn,
        "stalled": resources.stalled,
        "gigabyte": resources.gigabyte,
        "idle": partial(resources.idle, _KEEPING_ALIVE, 10_000, 5),
        "memory": resources.memory,
    },
    Effort(seconds=1.5, rounds=3),
)
