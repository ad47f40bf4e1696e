"""The life of a worker's process, from the fork to the exit."""

import faulthandler
import os
import sys
from functools import partial
from types import ModuleType
from typing import NoReturn

from prefork.config import Settings
from prefork.log import logger
from prefork.process import system
from prefork.process.channel import Message
from prefork.process.scoreboard import FINAL
from prefork.worker import loading, main_module, pinning, runtime
from prefork.worker.hangs import Hangs
from prefork.worker.runtime import Runtime


def live(entry: ModuleType, settings: Settings, order: Message, fds: dict[str, int]) -> NoReturn:
    """It may end by raising SystemExit, which the template's frames must let through."""
    try:
        running = runtime.current = _set_up(settings, order, fds)
    except BaseException:
        logger.exception("This worker could not be set up")
        runtime.end(1)
    try:
        if settings.hooks and order["hooked"]:
            from prefork.worker import hooks

            hooks.start(running, settings.hooks)
        if order["app"] == main_module.NAME and not settings.preload:
            main_module.run_until_offer(partial(_work_and_end, entry, running))
    except BaseException as error:
        runtime.end(_fail(running, error))
    code = _work(entry, running)
    # Taking a preloaded heap apart would copy every page of it, and in every worker at once.
    if code < 0 or settings.preload or not running.started:
        runtime.end(code)
    running.wind_up()
    sys.exit(code)


def _set_up(settings: Settings, order: Message, fds: dict[str, int]) -> Runtime:
    if order["own_group"]:
        # A mere group would be in the terminal's background, where reading it or setting its mode stops a process.
        os.setsid()
    system.arm_lifeline(fds["lifeline"])
    faulthandler.enable(fds["dump"])
    faulthandler.register(system.DUMP_SIGNAL, fds["dump"])
    os.environ.update(order["env"])
    if order.get("unpinned"):
        pinning.install(system.anonymous_file("sources"))
    system.set_title(order["name"])
    running = Runtime(settings, order, fds)
    Hangs(running.board)
    running.send({"op": "online"})
    return running


def _work(entry: ModuleType, running: Runtime) -> int:
    try:
        entry.run(running)
    except BaseException as error:
        return runtime.exit_code_of(error) if running.started else _fail(running, error)
    # An init system signals every process at once, and a worker that so joins in a stop has ended as it should.
    return 0 if running.exit_code < 0 and running.board.orders[FINAL] else running.exit_code


def _work_and_end(entry: ModuleType, running: Runtime) -> NoReturn:
    runtime.end(_work(entry, running))


def _fail(running: Runtime, error: BaseException) -> int:
    running.send({"op": "failed", "cause": loading.describe(error)})
    return 1
