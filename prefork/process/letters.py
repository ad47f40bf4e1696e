"""The users' own messages, as JSON. Import this on first use, so that a server which sends none starts sooner.

msgspec reads twice as fast as rapidjson. But it would write NaN as null and bytes as base64, without a word.
"""

import gc
from typing import Any

import msgspec.json
import rapidjson

_write = rapidjson.Encoder(
    ensure_ascii=False,
    number_mode=rapidjson.NM_NONE,
    bytes_mode=rapidjson.BM_NONE,
    mapping_mode=rapidjson.MM_COERCE_KEYS_TO_STRINGS,
)
_read = msgspec.json.Decoder().decode
_LARGE = 1 << 16


def encode(message: Any) -> bytes:
    """Raises TypeError or ValueError, as `json.dumps` does, for what JSON cannot hold."""
    return _write(message).encode()  # type: ignore[union-attr]  # It is None only when given a stream.


def decode(body: bytes) -> Any:
    if len(body) < _LARGE or not gc.isenabled():
        return _read(body)
    gc.disable()  # A third of the time would go to looking for cycles, and JSON has none.
    try:
        return _read(body)
    finally:
        gc.enable()
