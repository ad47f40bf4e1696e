"""Running lanes until they have drained: what every loop needs, and the bare one for synchronous apps."""

import os
import threading
from collections.abc import Callable
from functools import partial

from prefork import log
from prefork.adapters import faults
from prefork.config import Settings
from prefork.errors import PreforkError
from prefork.lending.borrower import Seat
from prefork.lending.refusals import Cause
from prefork.log import logger
from prefork.net.space import Space
from prefork.process import descriptors, exits
from prefork.process.reactor import Reactor
from prefork.process.roster import Roster
from prefork.server.access import AccessLog
from prefork.server.fronted import behind_front
from prefork.server.lane import Lane, Site
from prefork.server.probe import probe
from prefork.server.request import App
from prefork.worker import forks
from prefork.worker.runtime import Runtime


def prepare(settings: Settings) -> None:
    """Runs in the template, so that a mistake fails the start or the reload."""
    if settings.static:
        from prefork.adapters import static

        static.directories(settings)


def make_site(runtime: Runtime, settings: Settings | None = None) -> Site:
    """`settings` replaces the server's, for a pool that serves something else."""
    settings, order, fds = settings or runtime.settings, runtime.order, runtime.fds
    roster, queue, line = Roster(fds["roster"]), descriptors.wrap(fds["queue"]), descriptors.wrap(fds["line"])
    fronted = order.get("fronted", False)

    def count_refusal() -> None:
        runtime.board.lanes[0].refusals[Cause.SPILL] += 1

    return Site(
        settings=settings.behind_front() if fronted else settings,
        seat=Seat(runtime.id, order["seat"], roster, runtime.board, queue, line),
        space=Space(roster, order["seat"], settings.max_spill, count_refusal),
        listeners=[descriptors.wrap(fd) for name, fd in fds.items() if name.startswith("listener")],
        addresses=[(host, port) for host, port in order["addresses"]],
        fronted=fronted,
        access_log=AccessLog(runtime.log, runtime.id, settings.access_log_field)
        if settings.access_log
        else None,
    )


def start(
    runtime: Runtime, reactor: Reactor, lanes: list[Lane], on_failure: Callable[[Exception], object]
) -> None:
    """Pass the reload check, report ready, and from then on have the lanes do as the master says."""

    def tell_lanes(action: Callable[[Lane], object], _message: object) -> None:
        for lane in lanes:
            if lane.reactor is reactor:
                action(lane)
            else:
                lane.reactor.call_from_thread(partial(action, lane))

    def conclude(problem: str | None) -> None:
        if problem:
            on_failure(PreforkError(problem))
        else:
            runtime.ready(reactor)

    for listener in lanes[0].site.listeners:
        listener.close()  # Each lane has its own copy by now.
    for lane in lanes:
        if lane.site.fronted:
            lane.app = behind_front(lane.app, lane.proxies)
    runtime.on("go", partial(tell_lanes, Lane.open))
    runtime.on("drain", partial(tell_lanes, Lane.has_new_orders))
    faults.leave = runtime.leave
    runtime.catch_term()
    os.register_at_fork(after_in_child=partial(forks.disown, lanes[0].site))
    log.revive()  # Lifespan startup may have configured logging.
    first, target = lanes[0], lanes[0].settings.reload_check
    if target and runtime.order["unproven"]:
        first.reactor.call_from_thread(
            lambda: probe(first, target, lambda problem: reactor.call_from_thread(partial(conclude, problem)))
        )
    else:
        conclude(None)


def raise_error(error: Exception) -> None:
    raise error


def serve_blocking(
    runtime: Runtime, site: Site, make_app: Callable[[Lane], App], blocking: bool = True
) -> None:
    """With one lane it runs in the main thread. With more, the main thread only listens to the master."""
    reactor = Reactor()
    count = len(runtime.board.lanes)

    def add_lane(index: int, own: Reactor) -> None:
        lane = Lane(site, index, own, blocking)
        lane.app = make_app(lane)

    def run_thread(index: int) -> None:
        try:
            add_lane(index, own := Reactor())
            created.release()
            own.run()
        except BaseException:
            logger.exception("A serving thread has failed")
            exits.end(1)
        reactor.call_from_thread(partial(on_thread_finished, index))

    def on_thread_finished(index: int) -> None:
        running.remove(index)
        if not running:
            reactor.stop()

    if count == 1:
        add_lane(0, reactor)
    else:
        created = threading.Semaphore(0)
        running = set(range(count))
        for index in range(count):
            # Not a daemon, or so would be each thread that the app starts in it, and nobody would wait for those.
            threading.Thread(target=run_thread, args=(index,), name=f"prefork-{index}").start()
            created.acquire()
    try:
        start(runtime, reactor, site.lanes, raise_error)
        reactor.run()
    finally:
        for lane in site.lanes:
            lane.reactor.call_from_thread(lane.reactor.stop)


def with_static(lane: Lane, app: App) -> App:
    if not lane.settings.static:
        return app
    from prefork.adapters.static import mount_static

    return mount_static(lane.settings, app)
