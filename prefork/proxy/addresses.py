"""Service names, and backends' addresses: `HOST:PORT`, `[HOST]:PORT` or `unix:PATH`."""

import re
import socket

from prefork.config import values

_NAME = re.compile(r"(?!\d+$)[A-Za-z0-9][A-Za-z0-9_-]{0,62}").fullmatch
NAME_RULE = "A service's name is up to 63 letters, digits, - and _, and not digits alone."

Endpoint = str | tuple[str, int]


def is_service_name(word: str) -> bool:
    return bool(_NAME(word))


def checked(word: str) -> str:
    """`word`, if it is an address that can be connected to. Raises ValueError."""
    try:
        address = values.address(word)
    except ValueError:
        address = None
    if address is None or address != word or address.startswith("fd:") or address.endswith(":0"):
        raise ValueError(f"{word!r} is not HOST:PORT, [HOST]:PORT or unix:PATH.")
    return address


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def endpoint(address: str) -> tuple[socket.AddressFamily, Endpoint]:
    """What `socket` and `connect` take."""
    if address.startswith("unix:"):
        return socket.AF_UNIX, address[5:]
    return socket.AF_INET6 if address.startswith("[") else socket.AF_INET, split(address)


def resolve(address: str) -> list[str]:
    """The numeric addresses behind one. As in binding, IPv4 is preferred. It may block, and raise OSError."""
    if address.startswith("unix:"):
        return [address]
    host, port = split(address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise OSError(0, "It is not a host name") from None
    preferred = [each for each in found if each[0] == socket.AF_INET] or found
    return [join(str(each[4][0]), port) for each in preferred]
