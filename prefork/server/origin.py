"""Who sent a request, and by which scheme. X-Forwarded-* is believed only from a trusted proxy."""

import ipaddress
from functools import lru_cache

from prefork.http.head import Fields, tokens
from prefork.server.connection import Address, Connection

_SCHEMES = {b"http": "http", b"ws": "http", b"https": "https", b"wss": "https"}

_Ip = ipaddress.IPv4Address | ipaddress.IPv6Address


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Ip | None:
    """An address as proxies write it: perhaps with a port, perhaps as IPv4 within IPv6."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(maxsize=1024)
def is_trusted(host: str | None, trusted: tuple[str, ...]) -> bool:
    """`host` is None for a Unix socket."""
    if "*" in trusted:
        return True
    if host is None:
        return "unix" in trusted
    address = _parse(host)
    return address is not None and any(address in ipaddress.ip_network(n) for n in trusted if "/" in n)


def origin(conn: Connection, fields: Fields) -> tuple[Address | None, str]:
    client, scheme = conn.peer, "https" if conn.lane.site.tls else "http"
    hops, proto = fields.by_name.get(b"x-forwarded-for"), fields.by_name.get(b"x-forwarded-proto")
    trusted = conn.lane.settings.trusted_proxy
    if not ((hops or proto) and is_trusted(client[0] if client else None, trusted)):
        return client, scheme
    if proto:
        scheme = _SCHEMES.get(tokens(proto)[-1], scheme)
    # Each proxy appends its own client, so all before the last untrusted entry is that client's invention.
    for hop in reversed(tokens(hops) if hops else ()):
        if len(hop) > 64 or not (address := _parse(hop.decode("latin-1"))):
            break
        client = (str(address), 0)
        if not is_trusted(client[0], trusted):
            break
    return client, scheme
