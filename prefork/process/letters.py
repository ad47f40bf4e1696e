"""The users' own messages, as JSON. Import this on first use, so that a server which sends none starts sooner."""

import json
import marshal
import re
from typing import Any

import orjson

_ONLY_JSON = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
# As marshal writes a float whose exponent is all ones: after its tag, or after the tag for a shared object.
_LONE, _SHARED = (re.compile(tag + rb"(?s:.{6})[\xf0-\xff][\x7f\xff]").search for tag in (b"g", b"\xe7"))

decode = orjson.loads


def encode(message: Any) -> bytes:
    """Raises TypeError or ValueError, as `json.dumps` does, for what JSON cannot hold."""
    body = orjson.dumps(message, None, _ONLY_JSON)
    # orjson writes NaN and infinity as null, without a word. The standard encoder objects, but is six times slower.
    if not _surely_finite(message) and b"null" in body:
        json.dumps(message, allow_nan=False, skipkeys=True, default=str)
    return body


def _surely_finite(message: Any) -> bool:
    try:
        image = marshal.dumps(message)
    except ValueError:  # It holds a subclass, such as a defaultdict.
        return False
    return not ((0x7F in image or 0xFF in image) and (_LONE(image) or _SHARED(image)))
