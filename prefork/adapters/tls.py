"""What an app is told of the TLS that a request came by, in the words of each interface."""

from prefork.net.peer import Security

_PROTOCOLS = {0x0303: "TLSv1.2", 0x0304: "TLSv1.3"}


def asgi_extension(security: Security) -> dict[str, object]:
    """A certificate that cannot be verified ends the handshake, so there is never an error to report."""
    certificate = security.certificate
    return {
        "server_cert": None,
        "client_cert_chain": [certificate.pem] if certificate else [],
        "client_cert_name": certificate.subject if certificate else None,
        "client_cert_error": None,
        "tls_version": security.version,
        "cipher_suite": security.cipher or None,
    }


def wsgi_variables(security: Security) -> dict[str, str]:
    """They are named as in Apache's mod_ssl. Like all of an environ, they hold UTF-8 as if it were Latin-1."""
    variables = {
        "HTTPS": "on",
        "SSL_PROTOCOL": _PROTOCOLS.get(security.version, ""),
        "SSL_CLIENT_VERIFY": "NONE",
    }
    if certificate := security.certificate:
        variables.update(
            SSL_CLIENT_VERIFY="SUCCESS",
            SSL_CLIENT_CERT=certificate.pem,
            SSL_CLIENT_S_DN=certificate.subject.encode().decode("latin-1"),
            SSL_CLIENT_S_DN_CN=certificate.common_name.encode().decode("latin-1"),
            SSL_CLIENT_I_DN=certificate.issuer.encode().decode("latin-1"),
            SSL_CLIENT_M_SERIAL=certificate.serial,
            SSL_CLIENT_V_START=certificate.begins,
            SSL_CLIENT_V_END=certificate.ends,
        )
    return variables
