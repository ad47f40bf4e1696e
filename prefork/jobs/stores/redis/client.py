"""Connections to Redis or Valkey.

They are redis-py's plain connections, as the layers above those cost more than a round trip on loopback.
A command is sent again only if the server has said that it did not run it. Each new connection checks
that the server is fit for jobs, as it may be another after a failover.
"""

import logging
import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import parse_qs, urlsplit

import hiredis
import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from prefork.jobs.errors import StoreError, StoreUnfit
from prefork.jobs.stores.base import FORMAT, newer_format
from prefork.jobs.stores.redis.scripts import UPGRADE, Script

logger = logging.getLogger("prefork.jobs")

TRUSTED_FOR = 0.005
"""A connection that has been idle for longer is checked for a hang-up before it is used."""

RESHARDING = 30.0
"""Seconds for which a command waits while a cluster moves the queue's slot, or elects its primary."""

HasAnswered = Callable[[float], bool]
"""Waits up to so many seconds for a reply."""

# Depending on its version, redis-py raises these as classes of their own, or leaves the word in the message.
_NOT_HERE = {
    "MOVED": exceptions.MovedError,
    "ASK": exceptions.AskError,
    "TRYAGAIN": exceptions.TryAgainError,
    "CLUSTERDOWN": exceptions.ClusterDownError,
}


class ScriptUnknown(StoreError):
    """The server has not seen the script since it started, and so did not run it."""


class RedisClient:
    def __init__(self, url: str, location: str) -> None:
        self._location = location
        try:
            options = {"socket_timeout": 10, "socket_connect_timeout": 5, **parse_url(url)}  # type: ignore[no-untyped-call]
            # Where to try, the likeliest first. The URL's own address needs no more options.
            self._nodes = [{}, *map(_address, parse_qs(urlsplit(url).query).get("node", ()))]
        except ValueError as error:
            raise StoreUnfit(f"{location} is not a Redis URL: {error}.") from None
        options.pop("node", None)
        # The braces put all of a queue's keys in one slot of a Redis Cluster.
        self.prefix = f"prefork:{{{options.pop('name', 'jobs')}}}:"
        self._kind = options.pop("connection_class", redis.Connection)
        self._options = options | {"protocol": 2, "decode_responses": True, "retry": Retry(NoBackoff(), 0)}
        self._idle: list[tuple[Any, float]] = []  # each with when it was last used
        _clients.add(self)

    def evaluate(self, script: Script, *values: str) -> Any:
        try:
            return self.call("EVALSHA", script.sha, "1", self.prefix, *values)
        except ScriptUnknown:
            return self.call("EVAL", script.source, "1", self.prefix, *values)

    def call(self, *command: str | float) -> Any:
        give_up_at = time.monotonic() + RESHARDING
        while True:
            try:
                connection = self._take()
                connection.send_packed_command([hiredis.pack_command(command)], check_health=False)  # type: ignore[arg-type]
                return self._receive(connection)
            except exceptions.NoScriptError:
                raise ScriptUnknown from None
            except redis.RedisError as error:
                if not self._redirected(error) or time.monotonic() > give_up_at:
                    raise self._failure(error) from error
            time.sleep(0.02)

    def block(self, waiter: Callable[[HasAnswered], None], *command: str | float) -> None:
        """Send a command that blocks, and have `waiter` wait for it. If a cluster declines it, the wait is over."""
        answered = False

        def has_answered(timeout: float) -> bool:
            nonlocal answered
            if connection.can_read(timeout):
                answered = True
                self._receive(connection)
            return answered

        try:
            connection = self._take()
            try:
                connection.send_command(*command)
                waiter(has_answered)
            finally:
                if not answered:
                    connection.disconnect()
        except redis.RedisError as error:
            if not self._redirected(error):
                raise self._failure(error) from error

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].disconnect()

    def _receive(self, connection: Any) -> Any:
        try:
            reply = connection.read_response()
        except redis.ResponseError:
            self._idle.append((connection, time.monotonic()))
            raise
        self._idle.append((connection, time.monotonic()))
        return reply

    def _take(self) -> Any:
        while True:
            try:
                connection, since = self._idle.pop()
            except IndexError:
                return self._connect_to_any()
            if time.monotonic() - since < TRUSTED_FOR:
                return connection
            with suppress(redis.RedisError):
                if not connection.can_read():
                    return connection
            connection.disconnect()

    def _redirected(self, error: Exception) -> bool:
        """Whether a cluster has declined the command for now, or named another node for it."""
        words = str(error).split() or [""]
        kind = next((word for word, kind in _NOT_HERE.items() if isinstance(error, kind)), words[0])
        if kind == "MOVED":
            self._prefer(_address(words[-1]))
            self.close()
        return kind in _NOT_HERE

    def _prefer(self, node: dict[str, Any]) -> None:
        self._nodes = [node, *(other for other in self._nodes if other != node)]

    def _connect_to_any(self) -> Any:
        *others, last = self._nodes
        for node in others:
            try:
                return self._connect(node)
            except (redis.ConnectionError, redis.TimeoutError):
                continue
        return self._connect(last)

    def _connect(self, node: dict[str, Any]) -> Any:
        try:
            connection = self._kind(**self._options | node)
        except TypeError as error:
            raise StoreUnfit(f"The URL of {self._location} has an unknown option: {error}.") from None

        def ask(*command: str) -> Any:
            connection.send_command(*command)
            return connection.read_response()

        try:
            self._check(ask)
        except BaseException:
            connection.disconnect()
            raise
        self._prefer(node)
        return connection

    def _check(self, ask: Callable[..., Any]) -> None:
        found = int(ask("GET", self.prefix + "format") or 0)
        try:
            info = dict(line.split(":", 1) for line in ask("INFO").splitlines() if ":" in line)
        except redis.ResponseError:
            info = {}
            _warn_once(
                f"{self._location} does not allow INFO, so check for yourself that its maxmemory-policy is "
                "noeviction and that appendonly is on."
            )
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            raise StoreUnfit(
                f"{self._location} has maxmemory-policy {policy}, under which it would drop jobs. "
                "Set it to noeviction."
            )
        if not found and info.get("aof_enabled") == "0":
            _warn_once(f"{self._location} has appendonly off, so it loses recent jobs if it crashes.")
        if found < FORMAT:
            found = ask("EVAL", UPGRADE.source, "1", self.prefix)
        if found > FORMAT:
            raise StoreUnfit(newer_format(self._location, found))
        if info.get("cluster_enabled") != "0":
            with suppress(redis.ResponseError):  # It is no cluster, or will not say.
                known = {
                    (host, port) for slots in ask("CLUSTER", "SLOTS") for host, port, *_ in slots[2:] if host
                }
                nodes = [{"host": host, "port": port} for host, port in sorted(known)]
                self._nodes = self._nodes + [node for node in nodes if node not in self._nodes]

    def _failure(self, error: Exception) -> StoreError:
        # The others lead to the same server, which may be gone or no longer the primary.
        self.close()
        cause = (
            "it did not answer in time" if isinstance(error, redis.TimeoutError) else str(error).rstrip(".")
        )
        message = f"The job store {self._location} cannot be used: {cause}."
        if isinstance(error, redis.AuthenticationError):
            return StoreUnfit(f"{message} Give the whole URL, with its password, as PREFORK_JOBS_URL.")
        return StoreError(message)


def _address(text: str) -> dict[str, Any]:
    host, _, port = text.rpartition(":")
    return {"port": int(port)} | ({"host": host.strip("[]")} if host else {})


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


_clients: weakref.WeakSet[RedisClient] = weakref.WeakSet()


def _close_all() -> None:
    for client in list(_clients):
        client.close()


# Again in the child, for one that another thread put back in between. There redis-py only closes it.
os.register_at_fork(before=_close_all, after_in_child=_close_all)
