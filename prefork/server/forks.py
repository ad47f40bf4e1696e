"""Processes that the app forks, as `multiprocessing` does. Close-on-exec does nothing for those."""

import os
import sys
import traceback
from functools import partial
from typing import NoReturn

from prefork.server.lane import Site

in_child = False


def disown(site: Site) -> None:
    """Run this in the child. Its copies would keep connections and the port open, and it must never serve."""
    global in_child
    in_child = True
    for lane in site.lanes:
        lane.disown()
        lane.reactor.call_soon(partial(end_child, SystemExit()))  # should it return from the app
    site.queue.close()


def end_child(error: BaseException) -> NoReturn:
    """Exit as a program does when `error` reaches its top."""
    code = 1
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            code = (error.code or 0) & 0xFF
        else:
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
