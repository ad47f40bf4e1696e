"""The worker that calls the user's function, and ends when that returns."""

import inspect
import threading
from collections.abc import Awaitable, Callable

from prefork.errors import PreforkError
from prefork.process.reactor import Callback, Reactor
from prefork.process.scoreboard import CUTOFF
from prefork.worker.runtime import Runtime


def run(runtime: Runtime) -> None:
    function = runtime.load()
    if not callable(function):
        raise PreforkError(
            f"'{runtime.order['app']}' is not callable: its type is {type(function).__name__}."
        )
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise PreforkError(f"'{runtime.order['app']}' cannot be called with no arguments: {error}.") from None
    if inspect.iscoroutinefunction(function):
        _run_on_loop(runtime, function)
    else:
        _run_beside_thread(runtime, function)


def _report_ready(runtime: Runtime, reactor: Reactor, on_answer: Callback, on_drain: Callback) -> None:
    """The master answers with "go", or with "drain" if it has changed its mind."""
    runtime.on("go", lambda _: on_answer())
    runtime.on("drain", lambda _: on_answer())
    runtime.on("drain", lambda _: on_drain())
    runtime.catch_term()
    runtime.ready(reactor)


def _run_beside_thread(runtime: Runtime, function: Callable[[], object]) -> None:
    reactor, answered, drained = Reactor(), threading.Event(), threading.Event()
    _report_ready(runtime, reactor, answered.set, drained.set)
    listening = threading.Thread(target=reactor.run, name="prefork-listeners", daemon=True)
    listening.start()
    answered.wait()
    if not runtime.draining:
        function()
    if runtime.board.orders[CUTOFF]:
        drained.wait()  # The function may have seen the order before its listeners have heard it.
    reactor.call_from_thread(reactor.stop)
    listening.join()


def _run_on_loop(runtime: Runtime, function: Callable[[], Awaitable[object]]) -> None:
    import asyncio

    import uvloop

    from prefork.process.nested_reactor import NestedReactor

    async def main() -> None:
        answered, drained = asyncio.Event(), asyncio.Event()
        _report_ready(runtime, NestedReactor(asyncio.get_running_loop()), answered.set, drained.set)
        await answered.wait()
        if not runtime.draining:
            await function()
        if runtime.board.orders[CUTOFF]:
            await drained.wait()

    uvloop.run(main())
