"""Connections to Redis or Valkey.

They are redis-py's, without its client, which costs more than a round trip on loopback. A command is
never sent twice, since the first may have taken effect. Each new connection checks that the server
is fit for jobs, as it may be a different one after a failover.
"""

import logging
import os
import select
import time
import weakref
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import MovedError
from redis.retry import Retry

from prefork.jobs.errors import StoreError
from prefork.jobs.stores.base import FORMAT, newer_format

logger = logging.getLogger("prefork.jobs")

TRUSTED_FOR = 0.005
"""A connection that has been idle for longer is checked for a hang-up before it is used."""


class Link:
    def __init__(self, url: str, location: str) -> None:
        self._location = location
        try:
            options = {"socket_timeout": 10, "socket_connect_timeout": 5, **parse_url(url)}  # type: ignore[no-untyped-call]
        except ValueError as error:
            raise StoreError(f"{location} is not a Redis URL: {error}.") from None
        # The braces put all of a queue's keys in one slot of a Redis Cluster.
        self.prefix = f"prefork:{{{options.pop('name', 'jobs')}}}:"
        self._kind = options.pop("connection_class", redis.Connection)
        self._options = options | {"protocol": 2, "decode_responses": True, "retry": Retry(NoBackoff(), 0)}
        self._idle: list[tuple[Any, float]] = []
        _links.add(self)

    def call(self, *command: str | float) -> Any:
        connection = self.send(*command)
        return self.receive(connection)

    def send(self, *command: str | float) -> Any:
        """Returns the connection, to be given to `receive` or disconnected."""
        try:
            connection = self._take()
            packed = hiredis.pack_command(command)  # type: ignore[arg-type]
            connection.send_packed_command([packed], check_health=False)
        except redis.RedisError as error:
            raise self._failure(error) from error
        return connection

    def receive(self, connection: Any) -> Any:
        try:
            reply = connection.read_response()
        except redis.RedisError as error:
            connection.disconnect()
            raise self._failure(error) from error
        self._idle.append((connection, time.monotonic()))
        return reply

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection, _ in idle:
            connection.disconnect()

    def _take(self) -> Any:
        while True:
            try:
                connection, used_at = self._idle.pop()
            except IndexError:
                break
            if time.monotonic() - used_at < TRUSTED_FOR or not readable(0, socket_of(connection)):
                return connection
            connection.disconnect()
        try:
            return self._connect(self._options)
        except MovedError as moved:
            return self._connect(self._options | {"host": moved.host, "port": moved.port})

    def _connect(self, options: dict[str, Any]) -> Any:
        try:
            connection = self._kind(**options)
        except TypeError as error:
            raise StoreError(f"The URL of {self._location} has an unknown option: {error}.") from None
        try:
            self._check(connection)
        except BaseException:
            connection.disconnect()
            raise
        return connection

    def _check(self, connection: Any) -> None:
        connection.send_command("GET", self.prefix + "format")
        found = connection.read_response()
        if found and int(found) > FORMAT:
            raise StoreError(newer_format(self._location, found))
        connection.send_command("INFO")
        info = dict(line.split(":", 1) for line in connection.read_response().splitlines() if ":" in line)
        policy = info.get("maxmemory_policy", "")
        if policy.startswith("allkeys"):
            raise StoreError(
                f"{self._location} has maxmemory-policy {policy}, under which it would drop jobs. "
                "Set it to noeviction."
            )
        if not found:
            connection.send_command("SETNX", self.prefix + "format", FORMAT)
            connection.read_response()
            if info.get("aof_enabled") == "0":
                logger.warning(
                    "%s has appendonly off, so it loses recent jobs if it crashes.", self._location
                )

    def _failure(self, error: Exception) -> StoreError:
        # The others lead to the same server, which may be gone or no longer the primary.
        self.close()
        return StoreError(f"The job store {self._location} cannot be used: {str(error).rstrip('.')}.")


def socket_of(connection: Any) -> int:
    return int(connection._get_socket().fileno())


def readable(timeout: float, *descriptors: int) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(timeout * 1000)]


_links: weakref.WeakSet[Link] = weakref.WeakSet()


def _close_all() -> None:
    for link in list(_links):
        link.close()


# Again in the child, for one that another thread put back in between. There redis-py only closes it.
os.register_at_fork(before=_close_all, after_in_child=_close_all)
