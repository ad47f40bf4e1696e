"""The TLS context."""

import ssl
from typing import Any, cast

from prefork.config import Settings
from prefork.errors import PreforkError
from prefork.net.backlog import TLS_RECORD


class _Socket(ssl.SSLSocket):
    _sslobj: Any

    def shutdown(self, how: int) -> None:
        self._leave_tls()
        super().shutdown(how)

    def detach(self) -> int:
        # OpenSSL remembers the descriptor's number, and would write to whatever has that number next.
        self._leave_tls()
        return super().detach()

    def _leave_tls(self) -> None:
        self._sslobj = None
        vars(self).pop("recv", None)
        vars(self).pop("send", None)


class _Context(ssl.SSLContext):
    sslsocket_class = _Socket

    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        sock: Any = super().wrap_socket(*args, **options)
        if sock._sslobj is None:
            sock.close()
            raise ConnectionResetError
        # Straight to OpenSSL: the socket's own methods come to this, several Python calls later.
        # A write that would block must be repeated with no fewer bytes, though they may be on disk by then.
        write = sock._sslobj.write
        vars(sock).update(recv=sock._sslobj.read, send=lambda data: write(data[:TLS_RECORD]))
        return cast(_Socket, sock)


def _refuse_passphrase() -> str:
    raise PreforkError("The TLS key has a passphrase. Remove it with: openssl pkey -in KEY -out NEW")


def make_context(settings: Settings) -> ssl.SSLContext | None:
    """Workers that inherit one context share its ticket keys, so a session resumes on any of them."""
    if not settings.certfile:
        return None
    context = _Context(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20")
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.num_tickets = 1  # One is enough to resume.
    context.set_alpn_protocols(["http/1.1"])
    files = " and ".join(filter(None, (settings.certfile, settings.keyfile)))
    try:
        context.load_cert_chain(settings.certfile, settings.keyfile, _refuse_passphrase)
    except ssl.SSLError as error:
        mismatch = error.reason == "KEY_VALUES_MISMATCH"
        problem = (
            "the key is not this certificate's" if mismatch else "expected a PEM certificate and its key"
        )
        raise PreforkError(f"Cannot use {files} for TLS: {problem} (--certfile, --keyfile).") from None
    except OSError as error:
        raise PreforkError(f"Cannot read {files}: {error.strerror} (--certfile, --keyfile).") from None
    return context
