"""A pre-fork HTTP server, job runner and proxy. The public names are imported when they are first used."""

import importlib

TYPE_CHECKING = False  # Importing `typing` here would delay the template's head start.
if TYPE_CHECKING:
    from typing import Any

    from prefork.adapters.messages import Request, Response
    from prefork.cluster import Address, Cluster, Worker
    from prefork.errors import PreforkError
    from prefork.starting import run
    from prefork.worker.current import CurrentWorker, current_worker
    from prefork.worker.hooks import ExitedWorker

__all__ = [
    "Address",
    "Cluster",
    "CurrentWorker",
    "ExitedWorker",
    "PreforkError",
    "Request",
    "Response",
    "Worker",
    "current_worker",
    "run",
]

_HOMES = {
    "Address": "prefork.cluster",
    "Cluster": "prefork.cluster",
    "CurrentWorker": "prefork.worker.current",
    "ExitedWorker": "prefork.worker.hooks",
    "PreforkError": "prefork.errors",
    "Request": "prefork.adapters.messages",
    "Response": "prefork.adapters.messages",
    "Worker": "prefork.cluster",
    "current_worker": "prefork.worker.current",
    "run": "prefork.starting",
}


def __getattr__(name: str) -> "Any":
    if name not in _HOMES:
        raise AttributeError(f"module 'prefork' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value
