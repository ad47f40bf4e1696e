"""Putting a master together: its settings, the pools that they call for, and everything that listens to it."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace

from prefork import log
from prefork.config import Settings, sources
from prefork.config.settings import HTTP, flag
from prefork.config.sources import Configuration
from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process import rendezvous, system
from prefork.process.cpus import usable_cpus
from prefork.process.listeners import ONLY_US, Access, Listener, listen
from prefork.supervisor import exit_hooks, signals
from prefork.supervisor.integrations import pid_file
from prefork.supervisor.integrations.systemd import Systemd
from prefork.supervisor.lending import open_desk
from prefork.supervisor.loop import Supervisor
from prefork.supervisor.post import Post
from prefork.supervisor.records import Pool
from prefork.supervisor.releases import Releases
from prefork.supervisor.reporting.backend_totals import BackendTotals
from prefork.supervisor.reporting.control import Control
from prefork.supervisor.reporting.meter import Meter
from prefork.supervisor.reporting.totals import Totals
from prefork.supervisor.reporting.view import View
from prefork.supervisor.reporting.waits import Waits
from prefork.supervisor.templates import Place
from prefork.supervisor.watchdog import Watchdog


class Master:
    """One whole server. Making it only reads the settings; `run` opens everything, and closes it however it ends.

    `command` is serve, work, proxy or run. `spell` names the settings in `given` as the user knows them.
    """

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

        def read() -> Configuration:
            settings, variables, remarks = sources.read(given, environ, place.directory, spell, command)
            return Configuration(self._systemd.with_sockets(settings), variables, remarks)

        first = read()
        self.remarks = first.remarks  # for the log, once there is one
        self.command = command
        self.restart = restart
        releases = Releases(place, self._plan, read)
        self.supervisor = supervisor = Supervisor(releases, releases.first(first))
        self.view = View(command, supervisor, Totals(supervisor), Meter(supervisor))
        self.post = Post(supervisor)
        self._resources = ExitStack()

    def _plan(self, settings: Settings) -> dict[str, Pool]:
        """The main pool comes first."""
        size = settings.workers or usable_cpus()[0]
        pools = []
        if self.command == "proxy":
            pools.append(Pool("http", "prefork.worker.proxy", None, size))
        elif not settings.app:
            example = "app:queue" if self.command == "work" else "app:handler"
            raise PreforkError(
                "\n".join([f"Say what to run, as in: prefork {self.command} {example}", *self.remarks])
            )
        elif self.command == "serve":
            pools.append(Pool("http", "prefork.worker.http", settings.app, size))
        elif self.command == "run":
            pools.append(Pool("function", "prefork.worker.function", settings.app, size))
        if self._runs_jobs(settings) or settings.admin:
            from prefork.supervisor import job_pools

            pools += job_pools.plan(self.command, settings)
        if self._needs_front(settings):
            from prefork.supervisor import fronts

            pools.append(fronts.plan(settings))
        return {pool.name: replace(pool, restart=self.restart or pool.auxiliary) for pool in pools}

    def _needs_front(self, settings: Settings) -> bool:
        """The proxy's workers can do for themselves whatever concerns only one request."""
        for_connections = bool(settings.certfile or settings.h2c or settings.proxy_protocol)
        for_requests = bool(settings.sticky or settings.compress)
        return (self.command == "serve" and for_requests) or (self.command in HTTP and for_connections)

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
        else:
            supervisor.run()
        finally:
            log.flush()  # so that what the caller prints next comes after it

    def _set_up(self, supervisor: Supervisor, settings: Settings) -> None:
        view = self.view
        log.configure("master", settings.log_format, settings.log_level)
        for remark in self.remarks:
            logger.warning("%s", remark)
        identity = system.Identity.look_up(settings.user, settings.group)
        access = Access(settings.socket_mode)
        if settings.user or settings.group:
            access = Access(settings.socket_mode, identity.uid, identity.gid)
        signals.attach(supervisor)
        if settings.pid:
            self._resources.enter_context(pid_file.written(settings.pid))
        if self.command in ("serve", "proxy"):
            view.listeners += (self._listen(address, "--bind", access) for address in settings.bind)
            view.listeners += (self._listen(address, "--http-bind", access) for address in settings.http_bind)
            if self._needs_front(settings):
                from prefork.supervisor.fronts import Fronts

                Fronts(view)
            else:
                view.desks["http"] = open_desk(supervisor, "http", view.listeners)
        Watchdog(supervisor, view.desks)
        exit_hooks.attach(supervisor)
        Waits(view)
        Control(view, self._control_listeners(settings))
        if self.command == "proxy":
            from prefork.supervisor.integrations import discovery

            discovery.attach(supervisor)
            view.backends = BackendTotals(supervisor) if settings.admin else None
        elif settings.register and self.command == "serve":
            from prefork.supervisor.integrations import registration

            registration.attach(supervisor, view.listeners[0])
        supervisor.on("started", self._announce)
        if settings.admin:
            from prefork.supervisor.reporting.admin import Admin

            view.admin_listener = self._listen(settings.admin, "--admin", access)
            Admin(view, view.admin_listener)
            logger.info("The admin address is %s", view.admin_listener.url())
        if self._runs_jobs(settings) or settings.admin:
            from prefork.supervisor import job_pools

            job_pools.attach(view)
        if settings.reload:
            from prefork.supervisor.integrations import autoreload

            autoreload.attach(supervisor)
        self._systemd.attach(supervisor)

    def _listen(self, address: str, flag: str, access: Access) -> Listener:
        listener = listen(address, flag, access)
        self._resources.callback(listener.close)
        return listener

    def _control_listeners(self, settings: Settings) -> list[Listener]:
        addresses = [settings.control] if settings.control else []
        directory = self.supervisor.place.directory
        directories = (directory, os.path.join(directory, settings.chdir or ""))
        if address := rendezvous.new_address(directories, spare=bool(settings.control)):
            addresses.append(address)
        return [self._listen(f"unix:{address}", "--control", ONLY_US) for address in addresses]

    def _announce(self) -> None:
        supervisor, settings = self.supervisor, self.supervisor.settings
        size, label = (
            supervisor.policy.size(supervisor.main_pool),
            supervisor.policy.current.pools[supervisor.main_pool].label,
        )
        why = "as configured" if settings.workers else usable_cpus()[1]
        if settings.reload and size == 1:
            why = "for --reload"
        workers = f"{size} {label}{'s' * (size != 1)} ({why}); the master's pid is {os.getpid()}"
        urls = ", ".join(self.view.urls)
        logger.info("%s with %s.", f"Listening on {urls}" if urls else "Running", workers)
