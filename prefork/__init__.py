"""A pre-fork HTTP server, job runner and proxy. The public names are imported when they are first used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefork.errors import PreforkError
    from prefork.server.messages import Request, Response

__all__ = ["PreforkError", "Request", "Response"]

_HOMES = {
    "PreforkError": "prefork.errors",
    "Request": "prefork.server.messages",
    "Response": "prefork.server.messages",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'prefork' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value
