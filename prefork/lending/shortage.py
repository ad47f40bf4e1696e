"""Warnings that descriptors are short. A shortage lasts, so each is repeated only now and then."""

import errno
import resource
from time import monotonic

from prefork.log import logger

_INTERVAL = 30.0
_said_at: dict[str, float] = {}


def _warn(message: str) -> None:
    if message not in _said_at or monotonic() - _said_at[message] > _INTERVAL:
        _said_at[message] = monotonic()
        logger.warning("%s", message)


def note_few_descriptors() -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    _warn(
        f"Near the limit of {limit} file descriptors: new connections must wait, and are not kept alive. "
        "Raise it with ulimit -n."
    )


def note_failure_to_pass(error: OSError) -> None:
    if error.errno == errno.ETOOMANYREFS:
        _warn(
            "Connections cannot pass between processes, as this user's processes have too many descriptors in "
            "flight. Requests wait until that ends. Raise the limit with ulimit -n."
        )
