"""TLS to an https:// backend, whose certificate is always verified.

OpenSSL works on buffers in memory, so the socket and its backlog carry only ciphertext and know nothing of TLS.
"""

import socket
import ssl
from functools import cache

from prefork.config.routes import Target
from prefork.errors import PreforkError
from prefork.process.reactor import Reactor
from prefork.proxy.upstream import Upstream, User

_RECORD = 1 << 14


class Verifier:
    """Whom one target's backends must prove to be."""

    def __init__(self, ca: str, server_name: str) -> None:
        self._server_name = server_name
        try:
            self._context = ssl.create_default_context(cafile=ca or None)
        except OSError as error:
            problem = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise PreforkError(f"Cannot use {ca} as a route's ca: {problem}.") from None
        # Python 3.13 turned these on. A private CA that works under one version should work under all.
        self._context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._context.options |= ssl.OP_NO_RENEGOTIATION
        self._context.set_alpn_protocols(["http/1.1"])

    def wrap(self, reactor: Reactor, sock: socket.SocketType, user: User, host: str) -> Upstream:
        return _SecureUpstream(reactor, sock, user, self._context, self._server_name or host)


@cache
def verifier_for(target: Target) -> Verifier:
    """The template calls this first, so its workers neither read the file again nor need the right to."""
    return Verifier(target.ca, target.server_name)


class _SecureUpstream(Upstream):
    """It is `connected` only after the handshake, so a bad certificate counts as a backend that cannot be reached."""

    __slots__ = ("_incoming", "_outgoing", "_tls")

    def __init__(
        self, reactor: Reactor, sock: socket.SocketType, user: User, context: ssl.SSLContext, name: str
    ) -> None:
        super().__init__(reactor, sock, user)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=name.rstrip("."))

    def begin(self) -> None:
        self.rewatch()
        self._shake_hands()

    def send(self, data: bytes) -> None:
        try:
            self._tls.write(data)
        except ssl.SSLError as error:
            return self._fail(error)
        self._flush()

    def deliver(self, data: bytes) -> None:
        self._incoming.write(data)
        if not self.connected:
            self._shake_hands()
            if self.connected and self.user:
                self.user.on_connected()
        if not self.connected:
            return
        pieces, ending = self._decrypt()
        self._flush()
        if pieces and self.user:
            self.user.on_data(b"".join(pieces))
        if ending and self.user:
            self._fail(ending)

    def _decrypt(self) -> tuple[list[bytes], ssl.SSLError | None]:
        pieces = []
        try:
            while piece := self._tls.read(_RECORD):
                pieces.append(piece)
        except ssl.SSLWantReadError:
            return pieces, None
        except ssl.SSLError as error:
            return pieces, error
        return pieces, ssl.SSLZeroReturnError()

    def _shake_hands(self) -> None:
        try:
            self._tls.do_handshake()
            self.connected = True
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            return self._fail(error)
        self._flush()

    def _flush(self) -> None:
        if self._outgoing.pending and not self.closed:
            super().send(self._outgoing.read())

    def _fail(self, error: ssl.SSLError) -> None:
        if isinstance(error, ssl.SSLCertVerificationError):
            self.error = f"Its certificate is not trusted: {error.verify_message.rstrip('.')}"
        elif not isinstance(error, ssl.SSLZeroReturnError):
            self.error = f"TLS failed: {(error.reason or str(error)).lower().replace('_', ' ')}"
        self.close()

    def count_unreceived(self) -> int:
        """The kernel counts ciphertext, which says nothing certain of a request."""
        return 0
