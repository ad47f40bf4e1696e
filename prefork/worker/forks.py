"""Processes that the app forks, as `multiprocessing` does. Close-on-exec does nothing for those."""

from functools import partial

from prefork.adapters import faults
from prefork.process.exits import end_child
from prefork.server.lane import Site


def disown(site: Site) -> None:
    """Run this in the child. Its copies would keep connections and the port open, and it must never serve."""
    faults.in_forked_child = True
    for lane in site.lanes:
        lane.disown()
        lane.reactor.call_soon(partial(end_child, SystemExit()))  # should it return from the app
    site.seat.queue.close()
