"""Backends' addresses: `HOST:PORT`, `[HOST]:PORT` or `unix:PATH`."""

import socket

Endpoint = str | tuple[str, int]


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
