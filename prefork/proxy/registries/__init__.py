"""Who serves NAME now: a directory on one host, or Consul across many."""

from prefork.errors import PreforkError
from prefork.proxy.registries.base import Registry
from prefork.proxy.registries.directory import Directory


def open_registry(where: str | None) -> Registry:
    """The registry that --registry names. This does no I/O."""
    if where and where.startswith("consul://"):
        from prefork.proxy.registries.consul import Consul

        return Consul(where)
    if where and "://" in where:
        raise PreforkError(f"Bad --registry {where}: give a directory, or consul://HOST:PORT.")
    return Directory(where)
