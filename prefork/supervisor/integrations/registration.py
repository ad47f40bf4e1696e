"""serve --register: in the registry from when the workers are ready until just before they drain.

A thread makes the calls, so that a registry that hangs never holds up the master.
"""

import ipaddress
import os
import re
import threading
from collections.abc import Callable

from prefork.config.routes import NAME_RULE, backend_address, is_service_name
from prefork.errors import PreforkError
from prefork.log import logger
from prefork.process.listeners import Listener
from prefork.proxy import addresses
from prefork.proxy.registries import open_registry
from prefork.proxy.registries.base import Registry, RegistryError
from prefork.supervisor.loop import Supervisor

_ADVERTISED = re.compile(r"(\[[\w:.]+\]|[\w.-]+)(?::(\d+))?").fullmatch
_PATIENCE = 3.0  # for a registry to take the withdrawal
_LAST_CHANCE = 0.2


def attach(supervisor: Supervisor, listener: Listener) -> None:
    settings = supervisor.settings
    service = settings.register or ""
    if not is_service_name(service):
        raise PreforkError(f"Bad --register {service}. {NAME_RULE}")
    registry = open_registry(settings.registry)
    address = _address(listener, settings.advertise, registry)
    registry.check(address)
    if not registry.any_host and address.startswith(("127.", "[::1]")):
        logger.warning("Proxies on other hosts cannot reach %s. Use --bind 0.0.0.0:PORT for them.", address)
    if settings.certfile:
        logger.warning(
            "prefork proxy speaks plain HTTP to registered backends, so it cannot use this one (--certfile)."
        )
    registration = _Registration(supervisor, registry, service, address)
    supervisor.on("started", registration.begin)
    supervisor.on("stopped", registration.on_stopped)
    supervisor.before_stop = registration.end


def _address(listener: Listener, advertise: str | None, registry: Registry) -> str:
    host, port = listener.endpoint()
    if advertise:
        match = _ADVERTISED(advertise)
        try:
            return backend_address(f"{match[1]}:{match[2] or port}" if match else "")
        except ValueError:
            raise PreforkError(f"Bad --advertise {advertise}: give HOST, HOST:PORT or [HOST]:PORT.") from None
    if port is None:
        return f"unix:{os.path.abspath(host)}"
    if ipaddress.ip_address(host).is_unspecified:
        host = registry.any_host and ("::1" if ":" in host else registry.any_host)
    return addresses.join(host, port)


class _Registration:
    """Keeps one entry in the registry alive. A graceful stop waits for its withdrawal, but not for long."""

    def __init__(self, supervisor: Supervisor, registry: Registry, service: str, address: str) -> None:
        self._supervisor = supervisor
        self._registry = registry
        self._service = service
        self._address = address
        self._thread = threading.Thread(target=self._run, name="registration", daemon=True)
        self._ending = threading.Event()
        self._proceed: Callable[[], object] | None = None

    def begin(self) -> None:
        if not self._ending.is_set():
            self._thread.start()

    def end(self, proceed: Callable[[], object]) -> None:
        """Withdraw, go on serving until every proxy has heard, and only then `proceed`."""
        self._ending.set()
        if not self._thread.is_alive():
            proceed()
        else:
            self._proceed = proceed
            self._supervisor.reactor.call_later(_PATIENCE + self._registry.spread, self._let_go)

    def on_stopped(self) -> None:
        """After a stop at once, this is the only chance to withdraw."""
        self._ending.set()
        if self._thread.is_alive():
            self._thread.join(_LAST_CHANCE)

    def _let_go(self) -> None:
        proceed, self._proceed = self._proceed, None
        if proceed:
            proceed()

    def _run(self) -> None:
        registry, reactor, last = self._registry, self._supervisor.reactor, ""
        while not self._ending.is_set():
            try:
                registry.announce(self._service, self._address)
                level, news = (
                    logger.info,
                    f"Registered as {self._service} at {self._address} in {registry.name}.",
                )
            except RegistryError as error:
                level, news = logger.warning, f"{error} This server is not registered, and will keep trying."
            if news != last:
                level("%s", last := news)
            self._ending.wait(registry.renew_every)
        try:
            registry.withdraw()
            logger.info("Deregistered.")
        except RegistryError as error:
            logger.warning("Could not deregister. %s", error)
        reactor.call_from_thread(lambda: reactor.call_later(registry.spread, self._let_go))
