"""Putting a master together: its settings, the pools that they call for, and everything that listens to it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace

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
    """`command` is serve, work, proxy or run. `spell` names the settings in `given` as the user knows them."""

    def __init__(
        self,
        command: str,
        given: Mapping[str, object],
        spell: Callable[[str], str] = flag,
        restart: bool = True,
    ) -> None:
        place = Place.as_typed()
        environ = dict(os.environ)

        def read() -> Settings:
            return sources.load(given, environ, place.directory, spell)

        self.command = command
        self.restart = restart
        self.listeners: list[Listener] = []
        self.desks: dict[str, Desk] = {}  # by pool
        self.supervisor = Supervisor(read(), self._plan, read, place)

    def _plan(self, settings: Settings) -> dict[str, Pool]:
        """The main pool comes first."""
        size = settings.workers or usable_cpus()[0]
        pools = []
        if self.command == "proxy":
            pools.append(Pool("http", "prefork.worker.proxy", None, size))
        elif not settings.app:
            example = "app:queue" if self.command == "work" else "app:handler"
            raise PreforkError(f"Say what to run, as in: prefork {self.command} {example}")
        elif self.command == "serve":
            pools.append(Pool("http", "prefork.worker.http", settings.app, size))
        elif self.command == "run":
            pools.append(Pool("function", "prefork.worker.function", settings.app, size))
        if self._runs_jobs(settings) or settings.admin:
            from prefork.supervisor import job_pools

            pools += job_pools.plan(self.command, settings)
        return {pool.name: replace(pool, restart=self.restart or pool.auxiliary) for pool in pools}

    def _runs_jobs(self, settings: Settings) -> bool:
        return self.command == "work" or bool(settings.jobs)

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
        if self._runs_jobs(settings) or settings.admin:
            from prefork.supervisor import job_pools

            job_pools.attach(self)
        if settings.register:
            from prefork.supervisor import registration

            registration.attach(self)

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
