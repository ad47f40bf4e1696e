"""A connection's first bytes, as a PROXY header. Neither how they are split nor what follows may change the result."""

from ipaddress import ip_address

from prefork.net.proxy_protocol import MAX_HEADER, BadHeader, Header, parse

_START = b"\r\n\r\n\0\r\nQUIT\n"
SEEDS = [
    b"PROXY TCP4 192.0.2.1 192.0.2.2 1234 443\r\nGET /",
    b"PROXY TCP6 2001:db8::1 ::ffff:192.0.2.2 0 65535\r\n",
    b"PROXY UNKNOWN anything\r\n",
    _START + b"\x21\x11\x00\x10" + bytes(range(12)) + b"\x04\x00\x01x\x16\x03",
    _START + b"\x21\x21\x00\x24" + bytes(range(36)),
    _START + b"\x20\x00\x00\x00",
]
WORDS = [_START, b"PROXY ", b"TCP4 ", b"TCP6 ", b"UNKNOWN", b"\r\n", b"::", b"%eth0", b"65536", b"\x21\x31"]


def _outcome(data: bytes) -> Header | str | None:
    try:
        return parse(data)
    except BadHeader:
        return "refused"


def check(data: bytes) -> None:
    whole = _outcome(data)
    if whole is None:
        assert len(data) < MAX_HEADER
    for size in range(min(len(data), 200)):
        early = _outcome(data[:size])
        if isinstance(whole, Header):
            assert early == (whole if size >= whole.length else None)
        else:
            assert early in (None, whole)
    if isinstance(whole, Header):
        assert _outcome(data[: whole.length] + SEEDS[0]) == whole
        for host, port in filter(None, whole[1:]):
            assert "%" not in host and 0 <= port <= 65535
            ip_address(host)
