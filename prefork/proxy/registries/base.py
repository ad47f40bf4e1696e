"""What a registry does. Every call may block, and raises RegistryError, so a master makes them on threads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from prefork.errors import PreforkError


class RegistryError(PreforkError):
    """The registry cannot be used at the moment."""


@dataclass(frozen=True, order=True)
class Instance:
    service: str
    address: str
    health: str  # passing, warning or critical
    detail: str


class Registry(ABC):
    name: str
    renew_every: float  # seconds between calls of `announce`
    spread: float  # seconds after `withdraw` by which every proxy has heard of it
    any_host: str  # what to announce for a server that listens on every address; empty for "this machine"

    @abstractmethod
    def check(self, address: str | None = None) -> None:
        """Raise PreforkError if this registry can never work, or never hold `address`. It does not block."""

    @abstractmethod
    def announce(self, service: str, address: str) -> None:
        """Register this process's one server, or keep it registered."""

    @abstractmethod
    def withdraw(self) -> None: ...

    @abstractmethod
    def watch(self, service: str, after_outage: bool = False) -> Iterator[list[str]]:
        """The addresses that serve now, and again whenever they may have changed, or a while has passed."""

    @abstractmethod
    def instances(self) -> list[Instance]: ...
