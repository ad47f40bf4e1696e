"""--reload: an ordinary reload whenever the code or the settings change, so a mistake costs no service."""

import os
import termios
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import watchfiles

from prefork.config import Settings
from prefork.config.files import USUAL_NAMES
from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process.system import ExitStatus
from prefork.supervisor.loop import Supervisor

_NOT_THE_APPS = frozenset({"__pycache__", "node_modules", "site-packages"})
_TIME_TO_STOP = 0.3
_STDIN = 0

_Changes = set[tuple[watchfiles.Change, str]]


class Watched:
    """The files that matter: sources below `trees`, and `files` wherever they are."""

    def __init__(self, settings: Settings, typed_in: str, home: str) -> None:
        self.trees = [Path(home, each).resolve() for each in settings.reload_dir or (".",)]
        named = [Path(home, each) for each in (*USUAL_NAMES, settings.env_file) if each]
        named += [Path(typed_in, settings.config)] if settings.config else []
        named += [path for each in settings.reload_include if (path := Path(home, each)).is_file()]
        # A symlink may be replaced, and so may its target.
        self.files = {form for each in named for form in (each.parent.resolve() / each.name, each.resolve())}
        self._included = ("*.py", *USUAL_NAMES, *settings.reload_include)
        self._excluded = settings.reload_exclude

    @property
    def other_directories(self) -> set[Path]:
        """Those of the files outside the trees. An editor replaces a file, which would end a watch on the file."""
        return {each.parent for each in self.files if not any(map(each.is_relative_to, self.trees))}

    def __contains__(self, path: Path) -> bool:
        return path in self.files or any(self._is_source(path, tree) for tree in self.trees)

    def _is_source(self, path: Path, tree: Path) -> bool:
        if not path.is_relative_to(tree):
            return False
        parts = path.relative_to(tree).parts
        if any(part.startswith(".") or part in _NOT_THE_APPS for part in parts):
            return False
        steps = (path, *path.parents)[: len(parts)]
        excluded = any(step.match(pattern) for step in steps for pattern in self._excluded)
        return not excluded and any(map(path.match, self._included))


def attach(supervisor: Supervisor) -> None:
    home = supervisor.place.resolved(supervisor.settings.chdir).directory
    watched = Watched(supervisor.settings, supervisor.place.directory, home)

    def on_changes(changes: _Changes) -> None:
        first, *others = sorted({os.path.relpath(path, home) for _, path in changes})
        logger.info("%s%s changed.", first, f" and {len(others)} more" * bool(others))
        supervisor.reload(supersede=True)

    def follow(batches: Iterator[_Changes]) -> None:
        try:
            for changes in filter(None, batches):
                supervisor.reactor.call_from_thread(partial(on_changes, changes))
        except (OSError, RuntimeError) as error:
            logger.error("No longer watching for changes (--reload): %s", error)

    stopped = threading.Event()
    supervisor.on("stopped", stopped.set)
    for directories, recursive in ((watched.trees, True), (watched.other_directories, False)):
        if not directories:
            continue
        batches = watchfiles.watch(
            *directories,
            watch_filter=lambda _change, path: Path(path) in watched,
            recursive=recursive,
            stop_event=stopped,
            rust_timeout=1,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        names = ", ".join(map(str, directories))
        try:
            for each in directories:
                each.stat()
            next(batches)  # The watch begins here, before the app is imported, so no edit falls between.
        except (OSError, RuntimeError) as error:
            raise PreforkError(f"Cannot watch {names} (--reload): {error}") from None
        thread = threading.Thread(target=follow, args=(batches,), name="prefork-watch", daemon=True)
        thread.start()
        supervisor.on("stopped", partial(thread.join, _TIME_TO_STOP))
    logger.info("Watching %s for changes.", ", ".join(map(str, watched.trees)))
    _mind_terminal(supervisor)


def _mind_terminal(supervisor: Supervisor) -> None:
    """A worker that is killed at a debugger's prompt would leave the terminal without echo."""
    try:
        modes = termios.tcgetattr(_STDIN)
    except termios.error:
        return

    def restore(_child: object, status: ExitStatus) -> None:
        with suppress(OSError, termios.error):
            if status.signal and os.tcgetpgrp(_STDIN) == os.getpgrp():  # In the background it is not ours.
                termios.tcsetattr(_STDIN, termios.TCSANOW, modes)

    supervisor.on("exit", restore)
