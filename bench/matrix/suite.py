"""The matrix by name."""

from functools import partial

from bench.matrix import growth, serving, startup
from bench.results import Suite
from bench.rounds import Effort

METHOD = """
One worker, pinned as above, unless the row says otherwise. Each server's answer is checked before it is
timed. A handler is set against the peers' WSGI, and an async handler against their ASGI. The cost
of a TLS handshake depends on the key exchange that the system's OpenSSL policy prefers, which every server
here follows but granian, whose TLS is rustls.

**Own CPU** is the user time of the server's process tree for one request, less the time of calling the same
WSGI or ASGI app directly; nothing is taken off for a handler. It leaves out the kernel's share, which is most
of a small request. The kernel only samples it at each tick, so one row's figure is rough; the mean pools them
all. The peer beside it is the one that used least.

**Growth** is how many times more CPU or added memory, whichever grew more, ten times the work took.
"""

SUITE = Suite(
    "Every interface",
    METHOD,
    {
        **{name: partial(serving.measure, case) for name, case in serving.CASES.items()},
        "static-small": partial(serving.static, 4096),
        "static-large": partial(serving.static, serving.MB),
        "startup-serve": startup.serve,
        "startup-commands": startup.commands,
        "growth-wsgi": partial(growth.sizes, "WSGI"),
        "growth-asgi": partial(growth.sizes, "ASGI"),
        "growth-workers": growth.workers,
    },
    Effort(seconds=0.2, rounds=3),
    serving.summary,
)
