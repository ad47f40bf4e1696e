"""Set-ups that would strand jobs, refused before a job worker says that it is ready."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from prefork.config.values import suggestion
from prefork.errors import PreforkError
from prefork.jobs import Queue
from prefork.jobs.stores import INLINE_URL, sqlite_path


def choose_tasks(queue: Queue, wanted: Iterable[str], left_to_others: Iterable[str]) -> list[str]:
    """With no patterns `wanted`, all tasks that no other pool takes."""

    def matching(pattern: str) -> list[str]:
        return [name for name in queue.tasks if name == pattern or fnmatchcase(name, pattern)]

    if not wanted:
        return sorted(queue.tasks.keys() - {name for pattern in left_to_others for name in matching(pattern)})
    for pattern in wanted:
        if not matching(pattern):
            known = ", ".join(sorted(queue.tasks)) or "none"
            raise PreforkError(
                f"No task matches '{pattern}'.{suggestion(pattern, queue.tasks)} Tasks: {known}."
            )
    return sorted({name for pattern in wanted for name in matching(pattern)})


def check_location(queue: Queue, typed_directory: str, previous: str | None) -> None:
    """A file named by a relative path must not move with each release. `previous` is the running release's store."""
    if queue.url == INLINE_URL:
        raise PreforkError(f"A queue at {INLINE_URL} runs its jobs itself, so workers would find none.")
    given, path = sqlite_path(queue.given_url), sqlite_path(queue.url)
    if not (given and path) or os.path.isabs(given):
        return
    release = _release_around(Path(typed_directory))
    old = sqlite_path(previous or "")
    moved = old and old != path and os.path.basename(old) == os.path.basename(path)
    if moved or (release and Path(path).is_relative_to(release)):
        raise PreforkError(
            f"The jobs would be kept in {path}, which belongs to one release, so a deploy would leave them behind. "
            "Set PREFORK_JOBS_URL to a file outside the releases, such as sqlite:////var/lib/app/jobs.db. If there "
            f"are jobs in {old or path} already, stop the server and move that file there, with its -wal file."
        )


def _release_around(typed: Path) -> Path | None:
    """Where a symlink leads that was given as the directory, or that is called `current` and leads around it."""
    here = typed.resolve()
    if typed.is_symlink() and len(typed.parts) > 2:  # macOS's /tmp is a link.
        return here
    links = (parent / "current" for parent in (*typed.parents, *here.parents))
    return next(
        (link.resolve() for link in links if os.path.islink(link) and here.is_relative_to(link.resolve())),
        None,
    )
