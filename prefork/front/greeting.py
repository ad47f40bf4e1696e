"""What comes before the first request on a connection, and decides which session it gets.

PROXY header, if --proxy-protocol ──▶ TLS handshake ──▶ HTTP/2 or HTTP/1, by ALPN
                                  └─▶ no TLS ─────────▶ HTTP/1; or with --h2c, whichever its first bytes are
"""

from prefork.net.tls import TlsSocket
from prefork.process.poller import READ
from prefork.server.http1 import Host, Http1Session
from prefork.server.transport import Session, Transport

_AT_STOP = 1.0  # how long a handshake may take once the front is leaving


def greet(host: Host, transport: Transport) -> None:
    if isinstance(transport.sock, TlsSocket):
        transport.session = _Handshake(host, transport, transport.sock)


class _Handshake(Session):
    """OpenSSL makes it in the course of reading, so this only waits for it to be over."""

    __slots__ = ("_host", "_sock", "_transport")

    def __init__(self, host: Host, transport: Transport, sock: TlsSocket) -> None:
        self._host = host
        self._transport = transport
        self._sock = sock

    @property
    def expecting(self) -> bool:
        return True

    def on_data(self, data: bytes) -> None:
        self._give_way().on_data(data)

    def on_nothing(self) -> None:
        if self._sock.version():
            self._give_way().on_nothing()

    def _give_way(self) -> Session:
        transport = self._transport
        transport.peer.scheme, transport.peer.security = "https", self._sock.security()
        transport.session = Http1Session(self._host, transport)
        return transport.session

    def on_eof(self) -> None:
        self._transport.close()

    def on_sweep(self, now: float, attended: float) -> None:
        transport = self._transport
        limit = _AT_STOP if transport.owner.draining.begun else self._host.settings.client_timeout
        if now - transport.since > limit:
            transport.close()
        else:
            transport.on_event(READ)  # OpenSSL may have been waiting to write, which nothing watches for.
