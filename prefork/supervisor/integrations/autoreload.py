"""--reload: an ordinary reload whenever a Python file or the settings change, so a mistake costs no service."""

import os
import threading
from collections.abc import Iterator
from functools import partial

import watchfiles

from prefork.errors import PreforkError
from prefork.log import logger
from prefork.supervisor.loop import Supervisor

_SETTINGS_FILES = ("prefork.toml", "pyproject.toml")
_NOT_THE_APPS = frozenset({"__pycache__", "node_modules", "site-packages"})

_Changes = set[tuple[watchfiles.Change, str]]


def attach(supervisor: Supervisor) -> None:
    settings = supervisor.settings
    directory = supervisor.place.resolved(settings.chdir).directory
    config = settings.config and os.path.realpath(settings.config)
    stopped = threading.Event()

    def matters(_change: object, path: str) -> bool:
        parts = os.path.relpath(path, directory).split(os.sep)
        hidden = any(part.startswith(".") or part in _NOT_THE_APPS for part in parts)
        return path == config or (not hidden and (path.endswith(".py") or parts[-1] in _SETTINGS_FILES))

    def on_changes(changes: _Changes) -> None:
        first, *others = sorted({os.path.relpath(path, directory) for _, path in changes})
        logger.info("%s%s changed.", first, f" and {len(others)} more" * bool(others))
        supervisor.reload()

    def follow(batches: Iterator[_Changes]) -> None:
        try:
            for changes in filter(None, batches):
                supervisor.reactor.call_from_thread(partial(on_changes, changes))
        except (OSError, RuntimeError) as error:
            logger.error("No longer watching %s (--reload): %s", directory, error)

    batches = watchfiles.watch(
        directory,
        watch_filter=matters,
        stop_event=stopped,
        rust_timeout=1,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    try:
        next(batches)  # The watch begins here, before the app is first imported, so no edit falls between.
    except (OSError, RuntimeError) as error:
        raise PreforkError(f"Cannot watch {directory} (--reload): {error}") from None
    logger.info("Watching %s for changes.", directory)
    thread = threading.Thread(target=follow, args=(batches,), name="prefork-watch", daemon=True)
    thread.start()
    supervisor.on("stopped", stopped.set)
    supervisor.on("stopped", thread.join)
