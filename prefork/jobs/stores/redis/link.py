"""Connections to Redis or Valkey.

redis-py connects and logs in. From then on hiredis alone packs and parses, as the layers above it cost
more than a round trip on loopback. A command is never sent twice, since the first may have taken effect.
Each new connection checks that the server is fit for jobs, as it may be another after a failover.
"""

import logging
import os
import select
import socket
import struct
import time
import weakref
from types import BuiltinMethodType
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import MovedError
from redis.retry import Retry

from prefork.jobs.errors import StoreError, StoreUnfit
from prefork.jobs.stores.base import FORMAT, newer_format

logger = logging.getLogger("prefork.jobs")

TRUSTED_FOR = 0.005
"""A connection that has been idle for longer is checked for a hang-up before it is used."""


class ScriptUnknown(StoreError):
    """The server has not seen the script since it started, and so did not run it."""


class Line:
    """One connection. It carries one command at a time."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._socket: socket.socket = connection._get_socket()
        self._reader = hiredis.Reader(encoding="utf-8")
        self.fd = self._socket.fileno()
        self.used_at = 0.0
        # Python keeps a time-out by polling before each call. On a bare socket, the kernel can keep it.
        if isinstance(self._socket.recv, BuiltinMethodType) and (timeout := self._socket.gettimeout()):
            self._socket.setblocking(True)
            limit = struct.pack("ll", *divmod(int(timeout * 1e6), 1_000_000))
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                self._socket.setsockopt(socket.SOL_SOCKET, option, limit)

    def send(self, command: tuple[str | float, ...]) -> None:
        self._socket.sendall(hiredis.pack_command(command))  # type: ignore[arg-type]

    def receive(self) -> Any:
        while data := self._socket.recv(1 << 14):
            self._reader.feed(data)
            if (reply := self._reader.gets()) is not False:
                return reply
        raise ConnectionError("it closed the connection")

    def close(self) -> None:
        self._connection.disconnect()


class Link:
    def __init__(self, url: str, location: str) -> None:
        self._location = location
        try:
            options = {"socket_timeout": 10, "socket_connect_timeout": 5, **parse_url(url)}  # type: ignore[no-untyped-call]
        except ValueError as error:
            raise StoreUnfit(f"{location} is not a Redis URL: {error}.") from None
        # The braces put all of a queue's keys in one slot of a Redis Cluster.
        self.prefix = f"prefork:{{{options.pop('name', 'jobs')}}}:"
        self._kind = options.pop("connection_class", redis.Connection)
        self._options = options | {"protocol": 2, "decode_responses": True, "retry": Retry(NoBackoff(), 0)}
        self._idle: list[Line] = []
        _links.add(self)

    def call(self, *command: str | float) -> Any:
        return self.receive(self.send(command))

    def send(self, command: tuple[str | float, ...]) -> Line:
        """Returns the line, to be given to `receive` or closed."""
        line = self._take()
        try:
            line.send(command)
        except OSError as error:
            line.close()
            raise self._failure(error) from error
        return line

    def receive(self, line: Line) -> Any:
        try:
            reply = line.receive()
        except (OSError, hiredis.ProtocolError) as error:
            line.close()
            raise self._failure(error) from error
        line.used_at = time.monotonic()
        self._idle.append(line)
        if isinstance(reply, hiredis.ReplyError):
            raise ScriptUnknown if str(reply).startswith("NOSCRIPT") else self._failure(reply)
        return reply

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for line in idle:
            line.close()

    def _take(self) -> Line:
        while True:
            try:
                line = self._idle.pop()
            except IndexError:
                break
            if time.monotonic() - line.used_at < TRUSTED_FOR or not readable(0, line.fd):
                return line
            line.close()
        try:
            try:
                return Line(self._connect(self._options))
            except MovedError as moved:
                return Line(self._connect(self._options | {"host": moved.host, "port": moved.port}))
        except redis.RedisError as error:
            raise self._failure(error) from error

    def _connect(self, options: dict[str, Any]) -> Any:
        try:
            connection = self._kind(**options)
        except TypeError as error:
            raise StoreUnfit(f"The URL of {self._location} has an unknown option: {error}.") from None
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
            raise StoreUnfit(newer_format(self._location, found))
        connection.send_command("INFO")
        info = dict(line.split(":", 1) for line in connection.read_response().splitlines() if ":" in line)
        policy = info.get("maxmemory_policy", "")
        if policy.startswith("allkeys"):
            raise StoreUnfit(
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
        cause = "it did not answer in time" if isinstance(error, BlockingIOError) else str(error).rstrip(".")
        message = f"The job store {self._location} cannot be used: {cause}."
        if isinstance(error, redis.AuthenticationError):
            return StoreUnfit(f"{message} Give the whole URL, with its password, as PREFORK_JOBS_URL.")
        return StoreError(message)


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
