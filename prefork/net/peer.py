"""Who sent a request, and by which scheme. X-Forwarded-* is believed only from a trusted proxy."""

from collections.abc import Iterable
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import NamedTuple

from prefork.http.head import Head, tokens

Address = tuple[str, int]
Endpoint = tuple[str, int | None]  # a host and port, or a path and None

_SCHEMES = {b"http": "http", b"ws": "http", b"https": "https", b"wss": "https"}
_MAPPED = bytes(10) + b"\xff\xff"  # how IPv4 begins within IPv6


def _pack(text: str) -> bytes | None:
    """An address as proxies write it: perhaps with a port or a zone, perhaps as IPv4 within IPv6."""
    try:
        if ":" not in text:
            return inet_pton(AF_INET, text)
        if text[0] == "[":
            text = text[1:].partition("]")[0]
        elif text.count(":") == 1:
            return inet_pton(AF_INET, text.partition(":")[0])
        return inet_pton(AF_INET6, text.partition("%")[0]).removeprefix(_MAPPED)
    except (OSError, ValueError):
        return None


class TrustedProxies:
    """The networks of --trusted-proxy, as integers and masks."""

    def __init__(self, networks: Iterable[str]) -> None:
        networks = tuple(networks)
        self._everyone = "*" in networks
        self._unix = self._everyone or "unix" in networks
        # By the length of a packed address: how many of its last bits are free, and the bits before those.
        self._prefixes: dict[int, list[tuple[int, int]]] = {4: [], 16: []}
        for address, _, bits in (each.partition("/") for each in networks if "/" in each):
            packed = inet_pton(AF_INET6 if ":" in address else AF_INET, address)
            free = 8 * len(packed) - int(bits)
            self._prefixes[len(packed)].append((free, int.from_bytes(packed) >> free))

    def include(self, host: str | None) -> bool:
        """`host` is None for a Unix socket."""
        if host is None:
            return self._unix
        packed = _pack(host)
        return packed is not None and self._include(packed)

    def _include(self, packed: bytes) -> bool:
        number = int.from_bytes(packed)
        for free, prefix in self._prefixes[len(packed)]:
            if number >> free == prefix:
                return True
        return self._everyone

    def client(self, hops: bytes) -> str | None:
        """Each proxy appends its own client, so all before the last untrusted entry is that client's invention."""
        client, rest = None, hops.decode("latin-1")
        while rest:
            rest, _, text = rest.rpartition(",")
            if (packed := _pack(text := text.strip(" \t"))) is None:
                break
            client = inet_ntop(AF_INET if len(packed) == 4 else AF_INET6, packed) if ":" in text else text
            if not (rest and self._include(packed)):
                break
        return client


class ClientCertificate(NamedTuple):
    """One that --client-ca has vouched for."""

    pem: str
    subject: str  # as RFC 4514 spells it
    common_name: str
    issuer: str
    serial: str
    begins: str
    ends: str


class Security(NamedTuple):
    """What a TLS handshake settled. The numbers are those of the protocol."""

    version: int
    cipher: int
    certificate: ClientCertificate | None


class Peer:
    """The two ends of a connection, as its socket knows them."""

    __slots__ = ("_proxies", "_trusted", "address", "note", "scheme", "security", "server")

    def __init__(
        self, address: Address | None, server: Endpoint, scheme: str, proxies: TrustedProxies
    ) -> None:
        self.address = address  # None on a Unix socket
        self.server = server
        self.scheme = scheme
        self.security: Security | None = None
        self.note = b""  # what a front tells the workers of all this, once it has had to
        self._proxies = proxies
        self._trusted: bool | None = None  # None until a request has made it matter

    def origin(self, head: Head) -> tuple[Address | None, str]:
        """The client that sent this request, and the scheme that it used."""
        address, scheme, places = self.address, self.scheme, head.layout.places
        hops_at, scheme_at = places.get(b"x-forwarded-for"), places.get(b"x-forwarded-proto")
        if hops_at is None and scheme_at is None:
            return address, scheme
        if self._trusted is None:
            self._trusted = self._proxies.include(address[0] if address else None)
        if self._trusted:
            if hops_at is not None and (client := self._proxies.client(head.values[hops_at])):
                address = (client, 0)
            if scheme_at is not None and (claimed := head.values[scheme_at]):
                scheme = _SCHEMES.get(claimed) or _SCHEMES.get(tokens(claimed)[-1], scheme)
        return address, scheme
