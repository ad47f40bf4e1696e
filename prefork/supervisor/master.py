"""Putting a master together: its settings, the pools that they call for, and everything that listens to it."""

import os
from collections.abc import Callable, Mapping

from prefork import log
from prefork.config import Settings, sources
from prefork.config.settings import flag
from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process import system
from prefork.process.cpus import usable_cpus
from prefork.process.listeners import Listener, listen
from prefork.supervisor import signals
from prefork.supervisor.lending import Desk
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.records import Pool
from prefork.supervisor.templates import Place
from prefork.supervisor.watchdog import Watchdog


class Master:
    """`command` is serve, work or proxy. `given` holds flags or keyword arguments, which `spell` names in errors."""

    def __init__(self, command: str, given: Mapping[str, object], spell: Callable[[str], str] = flag) -> None:
        place = Place.as_typed()
        environ = dict(os.environ)

        def read() -> Settings:
            return sources.load(given, environ, place.directory, spell)

        self.command = command
        self.listeners: list[Listener] = []
        self.desks: dict[str, Desk] = {}  # by pool
        self.supervisor = Supervisor(read(), self._plan, read, place)

    def _plan(self, settings: Settings) -> dict[str, Pool]:
        """The main pool comes first."""
        size = settings.workers or usable_cpus()[0]
        if not settings.app:
            raise PreforkError(f"Say what to run, as in: prefork {self.command} app:handler")
        pools = [Pool("http", "prefork.worker.http", settings.app, size)]
        return {pool.name: pool for pool in pools}

    def run(self) -> None:
        supervisor = self.supervisor
        try:
            self._set_up(supervisor, supervisor.settings)
        except BaseException:
            for listener in self.listeners:
                listener.close()
            supervisor.close()
            raise
        supervisor.run()

    def _set_up(self, supervisor: Supervisor, settings: Settings) -> None:
        log.configure("master", settings.log_format, settings.log_level)
        system.Identity.look_up(settings.user, settings.group)
        signals.attach(supervisor)
        if self.command in ("serve", "proxy"):
            for address in settings.bind:
                self.listeners.append(listen(address))
            self.desks[supervisor.main_pool] = Desk(supervisor, supervisor.main_pool, self.listeners)
        Watchdog(supervisor, self.desks)
        supervisor.on("started", self._announce)

    def _announce(self) -> None:
        supervisor, settings = self.supervisor, self.supervisor.settings
        size, label = (
            supervisor.policy.size(supervisor.main_pool),
            supervisor.policy.current.pools[supervisor.main_pool].label,
        )
        why = "as configured" if settings.workers else usable_cpus()[1]
        workers = f"{size} {label}{'s' * (size != 1)} ({why}); the master's pid is {os.getpid()}"
        urls = ", ".join(each.url(bool(settings.certfile)) for each in self.listeners)
        logger.info("%s with %s.", f"Listening on {urls}" if urls else "Running", workers)
