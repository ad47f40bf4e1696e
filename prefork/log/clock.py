"""The time on a line of text: the master's local time, in every process.

A worker's own local time will not do. Django sets TZ from its TIME_ZONE, and an env file may set it too.
"""

import os
import time
from functools import lru_cache

_VARIABLE = "_PREFORK_LOG_CLOCK"
_HOST_ZONE = "/etc/localtime"
_QUARTER_HOUR = 900  # Summer time begins and ends on one.


def for_children() -> dict[str, str]:
    """The variable that gives a template, and so its workers, this process's clock."""
    return {_VARIABLE: f"{time.localtime().tm_gmtoff} {os.environ.get('TZ', _HOST_ZONE)}"}


# Both are empty in the master itself. The app has no use for the variable.
_offset, _, _zone = os.environ.pop(_VARIABLE, "").partition(" ")


@lru_cache(maxsize=1)
def local_stamp(second: int) -> str:
    if not _offset or os.environ.get("TZ", _HOST_ZONE) == _zone:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(second + _masters_offset(second // _QUARTER_HOUR)))


@lru_cache(maxsize=1)
def utc_stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


@lru_cache(maxsize=1)
def _masters_offset(quarter: int) -> int:
    """Seconds east of UTC during that quarter of an hour since the epoch."""
    try:
        from datetime import datetime
        from zoneinfo import ZoneInfo

        name = _zone.removeprefix(":")
        if os.path.isabs(name):
            with open(name, "rb") as file:
                zone = ZoneInfo.from_file(file)
        else:
            zone = ZoneInfo(name)
        offset = datetime.fromtimestamp(quarter * _QUARTER_HOUR, zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0
    except (ImportError, KeyError, OSError, ValueError):  # It has no file, as with TZ=JST-9.
        return int(_offset)
