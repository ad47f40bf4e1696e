"""A `time.sleep` that a job's thread can be stopped in.

An exception reaches a thread only while it runs Python, and a signal does not help: off the main thread,
the interpreter just goes back to sleep. So a worker with threads has its jobs sleep in short naps.
"""

import time

from prefork.jobs.context import running

NAP = 0.1

_sleep = time.sleep


class _Sleep:
    """No function, since one that is kept in a class would become a method, as the built-in does not."""

    __name__ = "sleep"

    def __call__(self, seconds: float, /) -> None:
        if running.get(None) and isinstance(seconds, int | float) and seconds > NAP:
            end = time.monotonic() + seconds
            while (left := end - time.monotonic()) > 0:
                _sleep(min(left, NAP))
        else:
            _sleep(seconds)


def make_interruptible() -> None:
    """Call this before the app is imported, which may say `from time import sleep`."""
    time.sleep = _Sleep()  # type: ignore[assignment]
