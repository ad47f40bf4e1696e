"""--hooks: the user's functions for the start, stop and exit of each worker.

The first two run in the worker. The third must run after a crash too, so the template forks a process for it: there
a hook may be slow, start threads or crash, and harm no one.
"""

import inspect
import math
import signal
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from prefork import log
from prefork.config import Settings
from prefork.config.values import suggestion
from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process import exits, system
from prefork.worker import loading, runtime
from prefork.worker.current import current_worker

START, STOP, EXIT = NAMES = ("on_worker_start", "on_worker_stop", "on_worker_exit")
_IN_GUNICORN = {"post_fork": START, "post_worker_init": START, "worker_exit": STOP, "child_exit": EXIT}

Hook = Callable[[Any], object]


class ExitedWorker(NamedTuple):
    """What `on_worker_exit` is given. It has either an exit code, or the name of the signal that ended it."""

    id: int
    pid: int
    slot: int
    kind: str
    code: int | None
    signal: str | None


def start(running: runtime.Runtime, module: str) -> None:
    """In a worker, before it loads the app. An exception here fails its start."""
    hooks, worker = _load(module), current_worker()
    if START in hooks:
        _call(hooks[START], worker)
    if STOP in hooks:
        running.on_stop = lambda: _call_and_log(STOP, hooks[STOP], worker)


def run_exit_hook(worker: ExitedWorker, settings: Settings) -> NoReturn:
    """The whole life of the process that was forked for it."""
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(max(math.ceil(settings.graceful_timeout), 1))
        log.configure("hooks", settings.log_format, settings.log_level)
        system.set_title(EXIT)
        # If the module cannot be loaded, the worker has already said why.
        if hook := _load(settings.hooks or "").get(EXIT):
            _call_and_log(EXIT, hook, worker)
    finally:
        # A preloaded app's exit handlers are for its workers to run.
        (exits.end if settings.preload else runtime.end)(0)


def _load(name: str) -> dict[str, Hook]:
    module = loading.import_module(name, "--hooks")
    hooks = {each: getattr(module, each) for each in NAMES if hasattr(module, each)}
    for other, value in vars(module).items():
        if other.startswith("on_worker") and other not in NAMES and callable(value):
            raise PreforkError(f"There is no hook '{other}' (--hooks {name}).{suggestion(other, NAMES)}")
        if (ours := _IN_GUNICORN.get(other)) and ours not in hooks:
            raise PreforkError(f"'{other}' is gunicorn's hook (--hooks {name}). Here it is {ours}(worker).")
    if not hooks:
        raise PreforkError(f"'{name}' (--hooks) has none of the functions {', '.join(NAMES)}.")
    for each, hook in hooks.items():
        try:
            inspect.signature(hook).bind(None)
        except TypeError:
            raise PreforkError(
                f"{name}.{each} (--hooks) must be a function of one argument, the worker."
            ) from None
    return hooks


def _call(hook: Hook, worker: object) -> None:
    if inspect.iscoroutine(result := hook(worker)):
        import asyncio

        # With a factory, it leaves the current loop be.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(result)


def _call_and_log(name: str, hook: Hook, worker: object) -> None:
    try:
        _call(hook, worker)
    except BaseException as error:
        logger.error("%s has failed.\n%s", name, loading.describe(error))
