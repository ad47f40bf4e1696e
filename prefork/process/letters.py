"""The users' own messages, as JSON. orjson is imported on first use, so a server that sends none starts sooner."""

import json
from typing import Any

from prefork.errors import PreforkError

MAX_UNREAD = 128 << 20  # what the master keeps for one worker
# In Scoreboard.orders: the id of a worker that this one's letters have filled up, or 0.
CROWDED = 7

_check_numbers = json.JSONEncoder(allow_nan=False, check_circular=False, skipkeys=True, default=str).encode


def encode(message: Any) -> bytes:
    """Raises TypeError or ValueError, as `json.dumps` does, for what JSON cannot hold."""
    import orjson

    only_json = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
    body = orjson.dumps(message, None, only_json)
    if b"null" in body:  # which is also what orjson makes of NaN and infinity, without a word
        _check_numbers(message)
    return body


def decode(body: bytes) -> Any:
    import orjson

    return orjson.loads(body)


def unread(worker_id: int) -> PreforkError:
    return PreforkError(
        f"The message was not sent: worker {worker_id} has yet to read earlier ones, and the limit on those is "
        f"{MAX_UNREAD >> 20}M. It is busy, or has no 'message' listener."
    )
