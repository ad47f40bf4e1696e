"""Joins a pool's workers to the desk that lends them connections."""

from collections.abc import Callable

from prefork.config import Settings
from prefork.lending.desk import Desk
from prefork.process.listeners import Listener
from prefork.supervisor.children import Child
from prefork.supervisor.loop import Supervisor

_SPARE = 96  # descriptors that connections may not use, besides those that each worker costs


def open_desk(supervisor: Supervisor, pool: str, listeners: list[Listener], shared: bool = True) -> Desk:
    """Workers accept from `listeners` themselves. With `shared` off they get only what is passed to `admit`."""
    desk = make_desk(supervisor, listeners if shared else [], lambda: supervisor.settings)
    addresses = [each.endpoint() for each in listeners]

    def on_fork(child: Child) -> None:
        if child.record.slot.pool == pool:
            child.order.update(seat=desk.seat(child.id, child.board, child.fds), addresses=addresses)

    supervisor.on("fork", on_fork)
    return desk


def make_desk(
    supervisor: Supervisor, listeners: list[Listener], settings: Callable[[], Settings], share: float = 1
) -> Desk:
    """A desk for whichever workers are given a seat at it. It may use that `share` of the descriptors."""
    desk = Desk(supervisor.reactor, listeners, settings, lambda: int(share * capacity(supervisor)))
    supervisor.stranded.append(lambda: desk.stranded)
    supervisor.on("ready", lambda child: desk.set_serving(child.id, True))
    supervisor.on("draining", lambda child: desk.set_serving(child.id, False))
    supervisor.on("exit", lambda child, _status: desk.settle(child.id))
    supervisor.on("stopping", desk.stop)
    supervisor.on("stopped", desk.close)
    return desk


def capacity(supervisor: Supervisor) -> int:
    """How many of the master's descriptors connections may use."""
    limit = supervisor.descriptor_limit
    for_workers = sum(len(each.board.lanes) + 8 for each in supervisor.children.values())
    return limit - _SPARE - for_workers - min(for_workers, limit // 8)  # A reload may double them.
