"""Putting a master together: its settings, the pools that they call for, and everything that listens to it."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from time import monotonic

from prefork import log
from prefork.config import Settings, sources
from prefork.config.settings import flag
from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process import rendezvous, system
from prefork.process.cpus import usable_cpus
from prefork.process.listeners import Listener, listen
from prefork.supervisor import pid_file, signals
from prefork.supervisor.control import Control
from prefork.supervisor.lending import Desk
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.meter import Meter
from prefork.supervisor.records import Pool
from prefork.supervisor.systemd import Systemd
from prefork.supervisor.templates import Place
from prefork.supervisor.totals import Totals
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
        self._systemd = Systemd()
        environ = dict(os.environ)

        def read() -> Settings:
            return self._systemd.with_sockets(sources.load(given, environ, place.directory, spell, command))

        self.command = command
        self.restart = restart
        self.listeners: list[Listener] = []
        self.admin_listener: Listener | None = None
        self.desks: dict[str, Desk] = {}  # by pool
        self.job_store: str | None = None  # its URL, less the password
        self.job_counts: dict[str, int] = {}  # by state
        self.supervisor = Supervisor(read(), self._plan, read, place)
        self.totals = Totals(self.supervisor)
        self.meter = Meter(self.supervisor)
        self.started_at = monotonic()
        self._resources = ExitStack()

    @property
    def urls(self) -> list[str]:
        return [each.url(bool(self.supervisor.settings.certfile)) for each in self.listeners]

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
        supervisor.on("stopped", self._resources.close)
        try:
            self._set_up(supervisor, supervisor.settings)
        except BaseException:
            supervisor.close()
            raise
        supervisor.run()

    def _set_up(self, supervisor: Supervisor, settings: Settings) -> None:
        log.configure("master", settings.log_format, settings.log_level)
        system.Identity.look_up(settings.user, settings.group)
        signals.attach(supervisor)
        if settings.pid:
            self._resources.enter_context(pid_file.written(settings.pid))
        if self.command in ("serve", "proxy"):
            self.listeners += (self._listen(address, "--bind") for address in settings.bind)
            self.desks[supervisor.main_pool] = Desk(supervisor, supervisor.main_pool, self.listeners)
        Watchdog(supervisor, self.desks)
        Control(self, self._control_listeners(settings))
        if self.command == "proxy":
            from prefork.supervisor import discovery

            discovery.attach(supervisor)
        elif settings.register and self.command == "serve":
            from prefork.supervisor import registration

            registration.attach(self)
        supervisor.on("started", self._announce)
        if settings.admin:
            from prefork.supervisor.admin import Admin

            self.admin_listener = self._listen(settings.admin, "--admin")
            Admin(self, self.admin_listener)
            logger.info("The admin address is %s", self.admin_listener.url())
        if self._runs_jobs(settings) or settings.admin:
            from prefork.supervisor import job_pools

            job_pools.attach(self)
        if settings.reload:
            from prefork.supervisor import watching

            watching.attach(supervisor)
        self._systemd.attach(supervisor)

    def _listen(self, address: str, flag: str, mode: int | None = None) -> Listener:
        listener = listen(address, flag, mode)
        self._resources.callback(listener.close)
        return listener

    def _control_listeners(self, settings: Settings) -> list[Listener]:
        addresses = [settings.control] if settings.control else []
        if rendezvous.AVAILABLE:
            directory = self.supervisor.place.directory
            directories = (directory, os.path.join(directory, settings.chdir or ""))
            addresses.append(rendezvous.new_address(directories, spare=bool(settings.control)))
        return [self._listen(f"unix:{address}", "--control", 0o600) for address in addresses]

    def _announce(self) -> None:
        supervisor, settings = self.supervisor, self.supervisor.settings
        size, label = (
            supervisor.policy.size(supervisor.main_pool),
            supervisor.policy.current.pools[supervisor.main_pool].label,
        )
        why = "as configured" if settings.workers else usable_cpus()[1]
        workers = f"{size} {label}{'s' * (size != 1)} ({why}); the master's pid is {os.getpid()}"
        urls = ", ".join(self.urls)
        logger.info("%s with %s.", f"Listening on {urls}" if urls else "Running", workers)
