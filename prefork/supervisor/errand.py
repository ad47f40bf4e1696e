"""Work that may wait on a disk, done on a thread so that the master's loop never does."""

import threading
from collections.abc import Callable
from typing import TypeVar

from prefork.errors import PreforkError
from prefork.process.reactor import Reactor

_Result = TypeVar("_Result")


def run(
    reactor: Reactor,
    work: Callable[[], _Result],
    then: Callable[[_Result | Exception], object],
    limit: float,
    if_late: str,
) -> None:
    """Call `then` once, on the reactor, with what `work` returns or raises.

    After `limit` seconds it gets PreforkError(if_late). A thread cannot be stopped, so that one is left to itself.
    """
    pending = [then]

    def finish(outcome: _Result | Exception) -> None:
        if pending:
            timer.cancel()
            pending.pop()(outcome)

    def attempt() -> None:
        outcome: _Result | Exception
        try:
            outcome = work()
        except Exception as error:
            outcome = error
        reactor.call_from_thread(lambda: finish(outcome))

    timer = reactor.call_later(limit, lambda: finish(PreforkError(if_late)))
    try:
        threading.Thread(target=attempt, name="prefork-errand", daemon=True).start()
    except RuntimeError as error:  # No thread is to be had.
        finish(error)
