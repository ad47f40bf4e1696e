"""The worker that hosts the keeper, and carries its words to and from the master."""

import math
import os
import signal
import threading
from time import monotonic

from prefork import log
from prefork.jobs.journal import Journal
from prefork.jobs.keeper import Keeper
from prefork.jobs.model import State
from prefork.jobs.watched import Death, Terms
from prefork.process.channel import Message
from prefork.process.reactor import Reactor
from prefork.process.scoreboard import FINAL
from prefork.worker.runtime import Runtime

_LAST_RITES = 2.0  # how long a stop waits for a store that is down, once every job worker has gone
_GLANCE = 0.01


class ToMaster:
    def __init__(self, runtime: Runtime) -> None:
        self._send = runtime.send

    def kill(self, worker: int, overran: list[str]) -> None:
        self._send({"op": "job-kill", "worker": worker, "overran": overran})

    def buried(self, worker: int, charged: list[str]) -> None:
        self._send({"op": "job-buried", "worker": worker, "charged": charged})

    def counted(self, counts: dict[State, int]) -> None:
        self._send({"op": "job-counts", "counts": counts})


def run(runtime: Runtime) -> None:
    keeper, news = Keeper(ToMaster(runtime)), threading.Event()

    def watch(message: Message) -> None:
        terms = Terms.from_json(message["terms"])
        keeper.watch(message["worker"], terms, Journal(message["fds"][0], terms.threads))
        news.set()

    def died(message: Message) -> None:
        keeper.died(message["worker"], Death(*message["death"]))
        news.set()

    runtime.on("watch", watch)
    runtime.on("died", died)
    # An init system may signal every process at once, and the keeper has to outlast the job workers.
    signal.signal(signal.SIGTERM, lambda *_: None)
    reactor = Reactor()
    runtime.ready(reactor)
    threading.Thread(target=_attend, args=(keeper, news), name="prefork-upkeep", daemon=True).start()
    while not runtime.draining:
        reactor.turn(keeper.enforce())
    if runtime.board.orders[FINAL]:
        _see_out(keeper, reactor, news)


def _attend(keeper: Keeper, news: threading.Event) -> None:
    try:
        while True:
            news.wait(keeper.attend())
            news.clear()
    except BaseException:
        log.logger.exception("The keeper has failed.")
        log.flush()
        os._exit(1)  # The master starts another.


def _see_out(keeper: Keeper, reactor: Reactor, news: threading.Event) -> None:
    """No keeper comes after this one. If the master has died, workers are still finishing their jobs."""
    deadline = math.inf
    while monotonic() < deadline and not keeper.idle:
        if not keeper.look_for_survivors():
            deadline = min(deadline, monotonic() + _LAST_RITES)
            news.set()
        reactor.turn(min(keeper.enforce(), _GLANCE))
