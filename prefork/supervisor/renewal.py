"""Keeping the fronts' certificates up with the files. A set of files replaces the last only whole, and only if good.

The master never loads a key itself: it tries each new set in a short-lived process, from a thread.
"""

import json
import os
import subprocess
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from prefork.config import Settings
from prefork.errors import PreforkError
from prefork.log import logger
from prefork.net import credentials
from prefork.net.credentials import Credentials
from prefork.process import launch
from prefork.supervisor import errand
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.records import Release
from prefork.supervisor.templates import Place

_LOOK = 0.5  # between looks at the files. A change counts once two looks agree, as a writer may be half way.
_PATIENCE = 30.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0  # before files that were refused are tried again


class _Found(NamedTuple):
    fingerprint: list[object]
    credentials: Credentials


class _Refusal(NamedTuple):
    why: str
    pause: float
    until: float


def _find(settings: Settings, place: Place) -> _Found:
    fingerprint = credentials.fingerprint(
        settings, place.directory
    )  # first, so that no later change is missed
    return _Found(fingerprint, credentials.gather(settings, place.directory))


def _try(files: Credentials, place: Place) -> set[str]:
    """The names of the certificates that are out of date. Raises PreforkError."""
    command = [*launch.command_for(place.python, "prefork.net.keyring", "check"), json.dumps(files.parts)]
    output = subprocess.run(command, stdin=files.fd, stdout=subprocess.PIPE, timeout=_PATIENCE)
    verdict = json.loads(output.stdout or '{"problem": "The TLS files could not be tried."}')
    if "problem" in verdict:
        raise PreforkError(verdict["problem"])
    return {*verdict["out_of_date"]}


def _find_and_try(settings: Settings, place: Place, in_use: Credentials) -> _Found:
    """Raises PreforkError."""
    found = _find(settings, place)
    try:
        # One certificate that has been left to expire must not hold up a reload, or the renewal of the others.
        if (stale := _try(found.credentials, place)) and (stale := stale - _try(in_use, place)):
            raise PreforkError(f"The certificate in {min(stale)} has expired, or is not valid yet.")
    except BaseException:
        os.close(found.credentials.fd)
        raise
    return found


class Renewal:
    """`on_change` is called when `current` has been replaced without a reload. Raises PreforkError."""

    def __init__(self, supervisor: Supervisor, on_change: Callable[[], object]) -> None:
        self.changes = 0  # of `current`, so far
        self._supervisor = supervisor
        self._on_change = on_change
        self._in_use = _find(supervisor.settings, self._place)  # The first fronts will try these.
        self._seen = self._in_use.fingerprint
        self._refusal: _Refusal | None = None  # of the files as they were last seen
        self._for_reload: dict[Release, _Found] = {}
        supervisor.releases.checks.append(self._check_release)
        supervisor.on("decided", self._on_decided)
        supervisor.on("stopped", lambda: os.close(self.current.fd))
        supervisor.reactor.call_later(_LOOK, self._look)

    @property
    def current(self) -> Credentials:
        return self._in_use.credentials

    @property
    def _place(self) -> Place:
        return self._supervisor.templates[self._supervisor.policy.current].place

    def _take(self, found: _Found) -> None:
        os.close(self.current.fd)
        self._in_use = found
        self.changes += 1

    # At a reload, which fails if the files cannot be used

    def _check_release(self, release: Release, place: Place) -> None:
        if credentials.fingerprint(release.settings, place.directory) != self._in_use.fingerprint:
            self._for_reload[release] = _find_and_try(release.settings, place, self.current)

    def _on_decided(self, release: Release, failure: str | None) -> None:
        if not (found := self._for_reload.pop(release, None)):
            pass
        elif failure:
            os.close(found.credentials.fd)
        else:
            self._take(found)

    # Unprompted

    def _look(self) -> None:
        supervisor = self._supervisor
        if supervisor.stop_requested or supervisor.policy.stopping:
            return
        release, place = supervisor.policy.current, self._place

        def look() -> _Found | None:
            before, self._seen = self._seen, credentials.fingerprint(release.settings, place.directory)
            if before != self._seen:
                self._refusal = None
            if before != self._seen or self._seen == self._in_use.fingerprint or supervisor.reloading:
                return None
            if self._refusal and monotonic() < self._refusal.until:
                return None
            return _find_and_try(release.settings, place, self.current)

        def conclude(outcome: _Found | Exception | None) -> None:
            if isinstance(outcome, Exception):
                self._refuse(str(outcome))
            elif outcome and release is not supervisor.policy.current:
                os.close(outcome.credentials.fd)
            elif outcome:
                self._take(outcome)
                self._on_change()
                logger.info("The TLS files have changed, and the new ones are in use.")
            supervisor.reactor.call_later(_LOOK, self._look)

        errand.run(supervisor.reactor, look, conclude, 2 * _PATIENCE, "They could not be read in time.")

    def _refuse(self, why: str) -> None:
        """The same files are tried again: a certificate becomes valid, and a host that was short of memory recovers."""
        last = self._refusal
        if not last or last.why != why:
            logger.error("The TLS files have changed, but the old ones stay in use. %s", why)
        pause = min(2 * last.pause, _LONGEST_PAUSE) if last else _FIRST_PAUSE
        self._refusal = _Refusal(why, pause, monotonic() + pause)
