"""What comes before the first request on a connection, and decides which session it gets.

PROXY header, if --proxy-protocol ──▶ TLS handshake ──▶ HTTP/2 or HTTP/1, by ALPN
                                  └─▶ no TLS ─────────▶ HTTP/1; or with --h2c, whichever its first bytes are
"""

from typing import Protocol

from prefork.http.h2.frames import PREFACE
from prefork.log import logger
from prefork.net import proxy_protocol
from prefork.net.peer import Peer, TrustedProxies
from prefork.net.tls import TlsSocket
from prefork.process.poller import READ
from prefork.server import http1
from prefork.server.http1 import Http1Session
from prefork.server.http2 import Http2Session
from prefork.server.transport import Session, Transport

_WHEN_LEAVING = 1.0  # how long all this may take, once the front has begun to leave
_SIGN_OF_HTTP2 = PREFACE[:16]  # its request line


class Host(http1.Host, Protocol):
    proxies: TrustedProxies


def greet(host: Host, transport: Transport) -> None:
    """A balancer must send its header, or a client could send one of its own through it. Nobody else may."""
    address = transport.peer.address
    if host.settings.proxy_protocol and host.proxies.include(address[0] if address else None):
        transport.session = _ProxyHeader(host, transport)
    else:
        transport.session = _after_header(host, transport)


def _after_header(host: Host, transport: Transport) -> Session:
    if isinstance(transport.sock, TlsSocket):
        return _Handshake(host, transport, transport.sock)
    return _Preface(host, transport) if host.settings.h2c else Http1Session(host, transport)


class _Step(Session):
    """All the steps together have --client-timeout, however the bytes trickle."""

    def __init__(self, host: Host, transport: Transport) -> None:
        self._host = host
        self._transport = transport
        self._received = b""

    @property
    def expecting(self) -> bool:
        return True

    def _give_way(self, session: Session, data: bytes) -> None:
        self._transport.session = session
        if data:
            session.on_data(data)
        else:
            session.on_nothing()

    def on_eof(self) -> None:
        self._transport.close()

    def on_sweep(self, now: float, attended: float) -> None:
        transport = self._transport
        limit = _WHEN_LEAVING if transport.owner.draining.begun else self._host.settings.client_timeout
        if now - transport.since > limit:
            transport.close()
        else:
            transport.on_event(READ)  # OpenSSL may have been waiting to write, which nothing watches for.


class _ProxyHeader(_Step):
    """OpenSSL reads its socket itself, so there the header is peeked at, and nothing after it is consumed."""

    def __init__(self, host: Host, transport: Transport) -> None:
        super().__init__(host, transport)
        if isinstance(transport.sock, TlsSocket):
            transport.sock.peeking = True

    def on_data(self, data: bytes) -> None:
        transport, sock, before = self._transport, self._transport.sock, len(self._received)
        self._received += data
        try:
            header = proxy_protocol.parse(self._received)
        except proxy_protocol.BadHeader as error:
            logger.warning("Dropping a connection from a --trusted-proxy: %s (--proxy-protocol)", error)
            return transport.close()
        if isinstance(sock, TlsSocket):
            sock.skip(header.length - before if header else len(data))
            sock.peeking = header is None
        if header:
            if header.source and header.destination:
                transport.peer = Peer(header.source, header.destination, "http", self._host.proxies)
            rest = b"" if isinstance(sock, TlsSocket) else self._received[header.length :]
            self._give_way(_after_header(self._host, transport), rest)


class _Handshake(_Step):
    """OpenSSL makes it in the course of reading, so this only waits for it to be over."""

    def __init__(self, host: Host, transport: Transport, sock: TlsSocket) -> None:
        super().__init__(host, transport)
        self._sock = sock

    def on_nothing(self) -> None:
        if self._sock.version():
            self.on_data(b"")

    def on_data(self, data: bytes) -> None:
        transport = self._transport
        try:
            transport.peer.scheme, transport.peer.security = "https", self._sock.security()
        except (OSError, ValueError):
            return transport.close()
        kind = Http2Session if self._sock.selected_alpn_protocol() == "h2" else Http1Session
        self._give_way(kind(self._host, transport), data)


class _Preface(_Step):
    def on_data(self, data: bytes) -> None:
        self._received = data = self._received + data
        if data.startswith(_SIGN_OF_HTTP2):
            self._give_way(Http2Session(self._host, self._transport), data)
        elif not _SIGN_OF_HTTP2.startswith(data):
            self._give_way(Http1Session(self._host, self._transport), data)
