"""Following a route's backends. While the registry or DNS is failing, the last good answer stands."""

import threading
from collections.abc import Callable, Iterator
from time import monotonic

from prefork.config.routes import is_service_name
from prefork.log import logger
from prefork.proxy import addresses
from prefork.proxy.registries.base import Registry, RegistryError

Found = dict[str, list[str]]  # the numeric addresses behind each one that is listed

_RETRY = 0.5
_RESOLVE_EVERY = 5.0


class Watch:
    """A thread that calls `report` with a target's addresses: after its first look, and at each change."""

    def __init__(self, registry: Registry, target: str, report: Callable[[Found], object]) -> None:
        self._registry = registry
        self._target = target
        self._report = report
        self._stopped = threading.Event()
        self._reported: Found | None = None
        self._resolved: dict[str, tuple[float, list[str]]] = {}  # by address: when, and to what
        self._complaint = ""
        threading.Thread(target=self._run, name=f"watch {target}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._follow()
            except RegistryError as error:
                if str(error) != self._complaint:
                    self._complaint = str(error)
                    logger.warning("%s The last known backends of %s go on serving.", error, self._target)
                self._tell(self._reported or {})
                self._stopped.wait(_RETRY)

    def _follow(self) -> None:
        for listed in self._lists():
            if self._stopped.is_set():
                return
            if self._complaint:
                self._complaint = ""
                logger.info("The registry answers for %s again.", self._target)
            self._resolved = {address: self._resolve(address) for address in listed}
            self._tell({address: sorted({*found}) for address, (_, found) in sorted(self._resolved.items())})

    def _lists(self) -> Iterator[list[str]]:
        if is_service_name(self._target):
            yield from self._registry.watch(
                self._target, after_outage=bool(self._complaint and self._reported)
            )
        while True:
            yield self._target.split(",")
            self._stopped.wait(_RESOLVE_EVERY)

    def _resolve(self, address: str) -> tuple[float, list[str]]:
        when, found = self._resolved.get(address, (None, []))
        if when is not None and monotonic() - when < _RESOLVE_EVERY:
            return when, found
        try:
            found = addresses.resolve(address)
        except OSError as error:
            if when is None:
                logger.warning("Cannot resolve the backend %s: %s.", address, error.strerror)
        return monotonic(), found

    def _tell(self, backends: Found) -> None:
        if backends != self._reported:
            self._reported = backends
            self._report(backends)
