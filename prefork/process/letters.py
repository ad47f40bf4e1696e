"""The users' own messages, as JSON. Import this on first use, so that a server which sends none starts sooner.

msgspec is the faster, but would write NaN as null and bytes as base64, without a word. So what it writes counts
only if it reads back the same, and the standard library converts or refuses the rest.
"""

import gc
import json
from typing import Any

import msgspec.json

_write = msgspec.json.Encoder().encode
_write_strictly = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_read = msgspec.json.Decoder().decode
_LARGE = 1 << 16


def encode(message: Any) -> bytes:
    """Raises TypeError or ValueError, as `json.dumps` does, for what JSON cannot hold."""
    try:
        body = _write(message)
        if type(message) is str or decode(body) == message:
            return body
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        pass
    return _write_strictly(message).encode()


def decode(body: bytes) -> Any:
    if len(body) < _LARGE or not gc.isenabled():
        return _read(body)
    gc.disable()  # A third of the time would go to looking for cycles, and JSON has none.
    try:
        return _read(body)
    finally:
        gc.enable()
