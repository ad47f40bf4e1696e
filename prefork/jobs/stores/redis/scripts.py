"""The Lua files beside this one, put together after the constants that they share with Python."""

import hashlib
import pkgutil

from prefork.jobs.model import EVERY_TASK, SECRET_DIGITS
from prefork.jobs.stores import base

_SHARED = (
    *("FORMAT", "CHUNK", "POLL", "CREW_KEPT", "RATE_SLACK", "BUCKET", "HISTORY"),
    *("EVENTS_KEPT", "LISTENING", "EXPIRED", "LET_DOWN"),
)


def _read(part: str) -> str:
    """Through the package's loader, which keeps a release on the scripts that it began with."""
    source = pkgutil.get_data(__package__, f"{part}.lua")
    assert source is not None
    return source.decode()


class Script:
    def __init__(self, *parts: str, ending: str = "") -> None:
        values = {name: repr(getattr(base, name)) for name in _SHARED}
        values |= {"EVERY_TASK": repr(EVERY_TASK), "SECRET_DIGITS": repr(SECRET_DIGITS)}
        values["ENDINGS"] = "{" + ", ".join(f"{name} = {text!r}" for name, text in base.ENDINGS.items()) + "}"
        code = "".join(map(_read, parts)) + ending
        self.source = (
            "".join(f"local {name} = {value}; " for name, value in values.items() if name in code) + code
        )
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


UPGRADE = Script("upgrade")
ADD = Script("keys", "add", ending="return (add(ARGV))")
REST = Script("keys", "add", "moves", "work", "manage")
