"""Consul, through the HTTP API of the agent on this machine: a TTL check to register, a blocking query to watch."""

import http.client
import json
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any
from urllib.parse import quote

from prefork.config.routes import backend_address
from prefork.errors import PreforkError
from prefork.proxy import addresses
from prefork.proxy.registries.base import Instance, Registry, RegistryError

_URL = re.compile(r"consul://(\[[\w:.]+\]|[\w.-]+)(?::(\d{1,5}))?/?").fullmatch
_TTL = 6
_WAIT = 5  # for a change, in one query; a longer wait would hide an agent that has hung
_TIMEOUT = 2.0
_BETWEEN_QUERIES = 0.05
_WORST_FIRST = ("critical", "warning")


class _Refused(RegistryError):
    """The agent answered, but not with 200."""


class Consul(Registry):
    renew_every = _TTL / 3
    spread = 1.0
    any_host = ""

    def __init__(self, url: str) -> None:
        match = _URL(url)
        if not match or not 0 < int(match[2] or 8500) < 65536:
            raise PreforkError(
                "Bad --registry: write consul://HOST:PORT, and put any token in CONSUL_HTTP_TOKEN."
            )
        self.name = url
        self._agent = (match[1].strip("[]"), int(match[2] or 8500))
        self._token = os.environ.get("CONSUL_HTTP_TOKEN", "").strip()
        self._id = ""
        self._registered = False

    def check(self, address: str | None = None) -> None:
        if not re.fullmatch(r"[!-~]*", self._token):
            raise PreforkError("CONSUL_HTTP_TOKEN holds characters that no token has.")
        if address and address.startswith("unix:"):
            raise PreforkError("Other hosts cannot reach a Unix socket. To use Consul, --bind a HOST:PORT.")

    def announce(self, service: str, address: str) -> None:
        if self._registered:
            try:
                self._call("PUT", f"agent/check/pass/service:{quote(self._id)}")
                return
            except _Refused:  # The agent has forgotten the check, which some versions report as 500.
                self._registered = False
        host, port = addresses.split(address)
        self._id = f"{service}-{host or socket.gethostname()}-{port}"
        check = {"TTL": f"{_TTL}s", "Status": "passing", "DeregisterCriticalServiceAfter": "1m"}
        entry = {"ID": self._id, "Name": service, "Address": host, "Port": port, "Check": check}
        self._call("PUT", "agent/service/register", entry)
        self._registered = True

    def withdraw(self) -> None:
        if self._id:
            self._call("PUT", f"agent/service/deregister/{quote(self._id)}")

    def watch(self, service: str, after_outage: bool = False) -> Iterator[list[str]]:
        # An agent that has just come back knows no servers until their next heartbeats.
        index, doubt_until = 0, time.monotonic() + _TTL * after_outage
        while True:
            wait = 1 if time.monotonic() < doubt_until else _WAIT
            instances, latest = self._health(service, f"?index={index}&wait={wait}s", wait if index else 0)
            if latest < index:  # Its state was restored or lost, and an old index could wait for ever.
                index, doubt_until = 0, time.monotonic() + _TTL
            else:
                index = latest
            live = [each.address for each in instances if each.health != "critical"]
            if live or time.monotonic() >= doubt_until:
                yield live
            time.sleep(_BETWEEN_QUERIES)

    def instances(self) -> list[Instance]:
        names, _ = self._call("GET", "catalog/services")
        if not isinstance(names, dict):
            raise self._not_consul()
        return [each for name in names if name != "consul" for each in self._health(name)[0]]

    def _health(self, service: str, query: str = "", wait: float = 0) -> tuple[list[Instance], int]:
        entries, index = self._call("GET", f"health/service/{quote(service, '')}{query}", wait=wait)
        try:
            return [each for entry in entries if (each := _instance(service, entry))], max(int(index), 1)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise self._not_consul() from None

    def _call(self, method: str, path: str, body: object = None, wait: float = 0) -> tuple[Any, str]:
        """The answer, and its index. Consul adds up to a sixteenth to a wait."""
        headers = {"X-Consul-Token": self._token} if self._token else {}
        try:
            with closing(
                http.client.HTTPConnection(*self._agent, timeout=wait * 17 / 16 + _TIMEOUT)
            ) as agent:
                agent.request(method, f"/v1/{path}", json.dumps(body) if body else None, headers)
                response = agent.getresponse()
                content = response.read()
            if response.status != 200:
                said = f"{response.status} {content[:200].decode(errors='replace').strip()}".strip()
                hint = " Check CONSUL_HTTP_TOKEN." if response.status == 403 else ""
                raise _Refused(f"{self.name} answered {said.rstrip('.')}.{hint}")
            return json.loads(content or "null"), response.getheader("X-Consul-Index", "0")
        except OSError as error:
            raise RegistryError(f"Cannot reach {self.name}: {error.strerror or error}.") from None
        except (http.client.HTTPException, ValueError):
            raise self._not_consul() from None

    def _not_consul(self) -> RegistryError:
        return RegistryError(f"{self.name} does not answer as Consul does.")


def _instance(service: str, entry: Any) -> Instance | None:
    """None for an entry that cannot be connected to. Consul leaves out a field that is empty, such as the port."""
    node, registered = entry.get("Node") or {}, entry["Service"]
    host, port = registered.get("Address") or node.get("Address"), registered.get("Port")
    states = {check.get("Status") for check in entry.get("Checks") or ()}
    health = next((state for state in _WORST_FIRST if state in states), "passing")
    try:
        if host and port and not (address := addresses.join(host, port)).startswith("unix:"):
            return Instance(service, backend_address(address), health, f"node {node.get('Node')}")
    except ValueError:
        pass
    return None
