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
    """A store's file must not move with each release. `previous` is the running release's store."""
    if queue.url == INLINE_URL:
        raise PreforkError(f"A queue at {INLINE_URL} runs its jobs itself, so workers would find none.")
    given, path = sqlite_path(queue.given_url), sqlite_path(queue.url)
    if not (given and path):
        return
    typed, old = Path(typed_directory), sqlite_path(previous or "")
    moved = bool(old and old != path and os.path.basename(old) == os.path.basename(path))
    links = [parent / "current" for parent in (*typed.parents, *typed.resolve().parents)]
    if os.path.isabs(given):  # It may have been moved on purpose, or built from `__file__`.
        links += [typed, *typed.parents] if moved else []
        moved = False
    elif len(typed.parts) > 2:  # macOS's /tmp is a link.
        links.append(typed)
    if moved or any(_leads_around(link, typed.resolve(), Path(path)) for link in links):
        raise PreforkError(
            f"The jobs would be kept in {path}, which belongs to one release, so a deploy would leave them behind. "
            "Set PREFORK_JOBS_URL to a file outside the releases, such as sqlite:////var/lib/app/jobs.db. If there "
            f"are jobs in {old or path} already, stop the server and move that file there, with its -wal file."
        )


def _leads_around(link: Path, *places: Path) -> bool:
    """Whether this is a symlink to a directory that holds all the places."""
    return os.path.islink(link) and all(place.is_relative_to(link.resolve()) for place in places)
