"""Making a release from the files as they are now: its settings, variables, pools, directory and interpreter."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from prefork.config import Settings
from prefork.config.settings import flag
from prefork.config.sources import Configuration, merge_reread
from prefork.errors import PreforkError
from prefork.process.reactor import Reactor
from prefork.supervisor import errand
from prefork.supervisor.records import Pool, Release
from prefork.supervisor.templates import Place


class Prepared(NamedTuple):
    release: Release
    place: Place  # with its symlinks resolved
    failure: str | None = None  # With one, the release is a copy of the running one, under a new id.


def lasting_part(release: Release) -> Release | None:
    """A release for its lasting pools alone, in which nothing of the user's runs."""
    if not (pools := {name: pool for name, pool in release.pools.items() if pool.lasting}):
        return None
    timeout = max(release.settings.timeout, Settings.timeout)  # The user's is meant for the app.
    return Release(0, replace(release.settings, preload=False, hooks=None, timeout=timeout), pools)


class Releases:
    """`plan` says which pools some settings call for. Neither it nor `reread` may change anything."""

    def __init__(
        self, place: Place, plan: Callable[[Settings], dict[str, Pool]], reread: Callable[[], Configuration]
    ) -> None:
        self.place = place  # as the user typed it
        # Each raises PreforkError if a reload must not go on. They are called on a thread.
        self.checks: list[Callable[[Release, Place], object]] = []
        self._plan = plan
        self._reread = reread
        self._ids = itertools.count(1)

    def first(self, configuration: Configuration) -> Prepared:
        return self._prepare(next(self._ids), configuration.settings, configuration.variables)

    def prepare_next(self, running: Release, reactor: Reactor, then: Callable[[Prepared], object]) -> None:
        """The files are read on a thread, since their disk may hang. `then` is called on the reactor."""
        release_id, limit = next(self._ids), running.settings.boot_timeout

        def read() -> Prepared:
            reread = self._reread()
            settings, stuck = merge_reread(running.settings, reread.settings)
            prepared = self._prepare(release_id, settings, reread.variables)
            prepared.release.needs_restart = [flag(name) for name in stuck]
            for check in self.checks:
                check(prepared.release, prepared.place)
            return prepared

        def finish(outcome: Prepared | Exception) -> None:
            if isinstance(outcome, Exception):
                failure = str(outcome) if isinstance(outcome, PreforkError) else repr(outcome)
                outcome = Prepared(Release(release_id, running.settings, running.pools), self.place, failure)
            then(outcome)

        errand.run(
            reactor, read, finish, limit, f"The settings could not be read in {limit:g}s (--boot-timeout)."
        )

    def _prepare(self, release_id: int, settings: Settings, variables: dict[str, str]) -> Prepared:
        release = Release(release_id, settings, self._plan(settings), variables)
        return Prepared(release, self.place.resolved(settings.chdir))
