"""The header with which a TCP balancer says who its client is: HAProxy's PROXY protocol, versions 1 and 2.

There is no I/O here. The caller must believe a header only from a trusted proxy, and only as a connection's first
bytes. The result never depends on how those were split, nor on what follows the header.
"""

import re
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from struct import Struct
from typing import NamedTuple

from prefork.net.peer import Address

MAX_HEADER = 4096  # Version 2 allows 64K of extensions; balancers send under 200 bytes.

_TEXT_START = b"PROXY "
_MAX_TEXT = 107
_PORT = rb"(0|[1-9][0-9]{0,4})"
_TEXT = re.compile(rb"PROXY (?:UNKNOWN(?: .*)?|TCP([46]) ([!-~]+) ([!-~]+) %b %b)" % (_PORT, _PORT)).fullmatch

_BINARY_START = b"\r\n\r\n\0\r\nQUIT\n"
_BINARY = Struct(">12xBBH")  # the version and command, the family and transport, and the size of the rest
_LOCAL, _PROXY = 0x20, 0x21
_ADDRESSES = {0x11: Struct(">4s4sHH"), 0x21: Struct(">16s16sHH")}  # TCP over IPv4, and over IPv6
_NO_ADDRESSES = (0x00, 0x31)  # unspecified, and a Unix socket
_MAPPED = bytes(10) + b"\xff\xff"


class BadHeader(ValueError):
    """The connection must be closed."""


class Header(NamedTuple):
    """It has no addresses if the balancer speaks for itself, as in a health check. The socket's own then stand."""

    length: int
    source: Address | None = None
    destination: Address | None = None


def parse(data: bytes) -> Header | None:
    """The header that `data` begins with; None only if all of `data` is the start of one. Raises BadHeader."""
    if _TEXT_START.startswith(data[: len(_TEXT_START)]):
        return _parse_text(data)
    if _BINARY_START.startswith(data[: len(_BINARY_START)]):
        return _parse_binary(data)
    raise BadHeader("The connection does not begin with a PROXY header.")


def _parse_text(data: bytes) -> Header | None:
    end = data.find(b"\r\n", 0, _MAX_TEXT)
    if end < 0:
        if len(data) >= _MAX_TEXT:
            raise BadHeader(f"The PROXY line is over the limit of {_MAX_TEXT} bytes.")
        return None
    if not (match := _TEXT(data, 0, end)):
        raise BadHeader("The PROXY line is not a protocol, two addresses and two ports.")
    if match[1] is None:
        return Header(end + 2)
    try:
        hosts = [
            inet_pton(AF_INET if match[1] == b"4" else AF_INET6, each.decode()) for each in match.group(2, 3)
        ]
    except OSError:
        raise BadHeader("An address in the PROXY line is not one of its protocol.") from None
    ports = int(match[4]), int(match[5])
    if max(ports) > 65535:
        raise BadHeader("A port in the PROXY line is over 65535.")
    return Header(end + 2, *map(_address, hosts, ports))


def _parse_binary(data: bytes) -> Header | None:
    if len(data) < _BINARY.size:
        return None
    command, family, rest = _BINARY.unpack_from(data)
    length = _BINARY.size + rest
    if command not in (_LOCAL, _PROXY):
        raise BadHeader("The PROXY header has an unknown version or command.")
    if length > MAX_HEADER:
        raise BadHeader(f"The PROXY header is over the limit of {MAX_HEADER} bytes.")
    if len(data) < length:
        return None
    if command == _LOCAL or family in _NO_ADDRESSES:
        return Header(length)
    if family not in _ADDRESSES or rest < _ADDRESSES[family].size:
        raise BadHeader("The PROXY header is not for TCP, or is too short for its addresses.")
    fields = _ADDRESSES[family].unpack_from(data, _BINARY.size)
    return Header(length, *map(_address, fields[:2], fields[2:]))


def _address(packed: bytes, port: int) -> Address:
    packed = packed.removeprefix(_MAPPED)
    return inet_ntop(AF_INET if len(packed) == 4 else AF_INET6, packed), port
