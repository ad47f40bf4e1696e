"""The TLS context."""

import ssl

from prefork.config import Settings
from prefork.errors import PreforkError


def _refuse_passphrase() -> str:
    raise PreforkError("The TLS key has a passphrase. Remove it with: openssl pkey -in KEY -out NEW")


def make_context(settings: Settings) -> ssl.SSLContext | None:
    """Workers that inherit one context share its ticket keys, so a session resumes on any of them."""
    if not settings.certfile:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20")
    context.options |= ssl.OP_NO_RENEGOTIATION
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
