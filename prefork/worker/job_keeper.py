"""The worker that hosts the keeper, and carries its words to and from the master."""

import math
import signal
from time import monotonic

from prefork.jobs.journal import Journal
from prefork.jobs.keeper import Death, Keeper, Terms
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import FINAL
from prefork.worker.runtime import Runtime

_LAST_RITES = 2.0  # how long a stop waits for a store that is down, once every job worker has gone


def run(runtime: Runtime) -> None:
    keeper = Keeper(
        kill=lambda worker, overran: runtime.send({"op": "job-kill", "worker": worker, "overran": overran}),
        buried=lambda worker: runtime.send({"op": "job-buried", "worker": worker}),
        counted=lambda counts: runtime.send({"op": "job-counts", "counts": counts}),
    )
    runtime.on("watch", lambda m: keeper.watch(m["worker"], Terms(*m["terms"]), Journal(m["fds"][0])))
    runtime.on("died", lambda m: keeper.died(m["worker"], Death(*m["death"])))
    # An init system may signal every process at once, and the keeper has to outlast the job workers.
    signal.signal(signal.SIGTERM, lambda *_: None)
    reactor = Reactor()
    runtime.ready(reactor)
    while not runtime.draining:
        reactor.turn(keeper.tick())
    if runtime.board.orders[FINAL]:
        _see_out(keeper, reactor)


def _see_out(keeper: Keeper, reactor: Reactor) -> None:
    """No keeper comes after this one. If the master has died, workers are still finishing their jobs."""
    deadline = math.inf
    while monotonic() < deadline:
        if not keeper.look_for_survivors():
            deadline = min(deadline, monotonic() + _LAST_RITES)
        pause = keeper.tick()
        if keeper.idle:
            return
        reactor.turn(pause)
