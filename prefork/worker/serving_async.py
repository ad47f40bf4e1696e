"""Running a lane inside uvloop, from lifespan startup to lifespan shutdown."""

import asyncio
from collections.abc import Callable
from time import monotonic

import uvloop

from prefork import private
from prefork.adapters import faults
from prefork.adapters.lifespan import Lifespan
from prefork.adapters.tasks import Tasks
from prefork.log import logger
from prefork.process import exits
from prefork.process.nested_reactor import NestedReactor
from prefork.process.scoreboard import CUTOFF
from prefork.server.lane import Lane, Site
from prefork.server.request import App
from prefork.worker import serving
from prefork.worker.runtime import Runtime

_LAST_WORDS = 0.25  # for tasks that have been cancelled

MakeApp = Callable[[Lane, Tasks], App]


def serve_async(runtime: Runtime, site: Site, make_app: MakeApp, lifespan: Lifespan | None = None) -> None:
    # What the app has tied to a loop while it was imported would work on no other.
    loop: asyncio.AbstractEventLoop = private.current_loop() or uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    main = loop.create_task(_serve(runtime, site, make_app, lifespan))
    while True:
        try:
            return loop.run_until_complete(main)
        except SystemExit as error:
            # It stops the loop from whichever task raises it, and middleware runs requests in tasks of its own.
            if faults.in_forked_child:
                exits.end_child(error)
            if main.done() or not runtime.started:
                raise
            logger.error("The app called sys.exit(%r) in a task or callback", error.code)
            if code := exits.code_of(error):
                runtime.leave(code)


async def _serve(runtime: Runtime, site: Site, make_app: MakeApp, lifespan: Lifespan | None) -> None:
    loop = asyncio.get_running_loop()
    if lifespan:
        await lifespan.start()
    drained = loop.create_future()
    tasks = Tasks(loop)
    lane = Lane(site, 0, NestedReactor(loop), blocking=False)
    lane.app = make_app(lane, tasks)
    lane.on_finished = lambda: drained.set_result(None)
    serving.start(runtime, lane.reactor, [lane], drained.set_exception)
    await drained
    # What is left has answered, and runs a background task; or has lost its client.
    while tasks.running and monotonic() < runtime.board.orders[CUTOFF]:
        await asyncio.wait(tasks.running, timeout=_LAST_WORDS)
    await _cancel(tasks.running)
    if lifespan:
        await lifespan.stop()
    await _cancel(asyncio.all_tasks() - {asyncio.current_task()})
    await loop.shutdown_asyncgens()


async def _cancel(tasks: "set[asyncio.Task[None]]") -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=_LAST_WORDS)
