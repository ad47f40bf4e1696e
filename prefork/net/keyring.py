"""The certificates that a front serves, and which of them each client gets.

Every handshake begins in an *entrance*: a context with no certificate, which picks the real one by the name that
the client asks for. OpenSSL keeps session tickets with the first context, so sessions outlive a renewal, and
resume on any front that was forked with the same entrance.
"""

import json
import os
import socket
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, cast

from prefork.errors import PreforkError
from prefork.net.credentials import Credentials, Part
from prefork.net.tls import TlsSocket
from prefork.process import system

_IGNORE_DATES = 0x200000  # X509_V_FLAG_NO_CHECK_TIME, which `ssl` has no name for
_ROUND_TRIPS = 4  # more than any handshake takes
_MODES = {"optional": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}


def _new_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sslsocket_class = TlsSocket
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20")
    # HTTP marks the end of a request itself, so a client that only closes its sending side can still be answered.
    context.options |= ssl.OP_NO_RENEGOTIATION | getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
    context.num_tickets = 1  # One is enough to resume.
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context


@cache
def shared_entrance() -> ssl.SSLContext:
    """Call this before forking, and before --user takes effect."""
    ssl.cert_time_to_seconds(
        "Jan 1 00:00:00 2000 GMT"
    )  # It imports modules that the user may be unable to read.
    return _new_context()


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` takes a key only by its path."""
    with open(system.anonymous_file("pem"), "wb") as file:
        file.write(content)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"


def _refuse_passphrase() -> str:
    raise PreforkError("The TLS key has a passphrase. Remove it with: openssl pkey -in KEY -out NEW")


class _Pair(NamedTuple):
    """A certificate chain and its key."""

    files: str  # their names, for messages
    chain: bytes
    key: bytes

    def load_into(self, context: ssl.SSLContext) -> None:
        try:
            with _as_file(self.chain) as chain, _as_file(self.key) as key:
                context.load_cert_chain(chain, key, _refuse_passphrase)
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                problem = "the key is not this certificate's"
            elif error.reason and error.reason.endswith(("TOO_SMALL", "TOO_WEAK")):
                problem = "the certificate's key or signature is too weak"
            else:
                problem = "expected a PEM certificate and its key"
            raise PreforkError(
                f"Cannot use {self.files} for TLS: {problem} (--certfile, --keyfile)."
            ) from None

    def describe(self) -> dict[str, Any]:
        """As `getpeercert` does. Only a handshake makes `ssl` read a certificate out, so we have one with ourselves.

        Empty if it is one that no client would accept of a server.
        """
        self.load_into(server := _new_context())
        client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        client.check_hostname = False
        client.verify_flags = ssl.VerifyFlags(ssl.VERIFY_X509_PARTIAL_CHAIN | _IGNORE_DATES)
        with _as_file(self.chain) as chain:
            client.load_verify_locations(chain)
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        ends = client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)
        try:
            for end in ends * _ROUND_TRIPS:
                with suppress(ssl.SSLWantReadError):
                    end.do_handshake()
            return dict(ends[0].getpeercert() or {})
        except ssl.SSLError:
            return {}


def _names_in(certificate: dict[str, Any]) -> frozenset[str]:
    names = [value for kind, value in certificate.get("subjectAltName", ()) if kind == "DNS"]
    common = [
        value for part in certificate.get("subject", ()) for kind, value in part if kind == "commonName"
    ]
    return frozenset(map(str.lower, names or common))


def _is_in_date(certificate: dict[str, Any]) -> bool:
    if not certificate:
        return True
    begins, ends = (ssl.cert_time_to_seconds(certificate[each]) for each in ("notBefore", "notAfter"))
    return begins <= time.time() <= ends


class Keyring:
    """It never changes: a renewal makes a new one. Raises PreforkError."""

    def __init__(self, credentials: Credentials, client_cert: str, before: "Keyring | None" = None) -> None:
        contents = credentials.read()
        authority = contents.pop() if contents[-1][0].role == "authority" else None
        self.out_of_date: list[str] = []  # the files of certificates that have expired, or are not yet valid
        self._by_name: dict[str, ssl.SSLContext] = {}
        # An RSA and an ECDSA certificate for the same names share a context, and OpenSSL chooses between them.
        groups: dict[frozenset[str], list[_Pair]] = {}
        for (certificate, chain), (key, secret) in zip(contents[::2], contents[1::2], strict=True):
            pair = _Pair(" and ".join(dict.fromkeys((certificate.name, key.name))), chain, secret)
            description = pair.describe()
            groups.setdefault(_names_in(description), []).append(pair)
            if not _is_in_date(description):
                self.out_of_date.append(certificate.name)
        contexts = [_context_for(pairs, authority) for pairs in groups.values()]
        self._default = contexts[0]
        for names, context in zip(groups, contexts, strict=True):
            self._by_name = dict.fromkeys(names, context) | self._by_name

        # A resumed session is not checked again, so it must not outlive the terms on which it was let in.
        self.terms = (authority[1], client_cert) if authority else None
        if not self.terms:
            self.entrance = shared_entrance()
        elif before and before.terms == self.terms:
            self.entrance = before.entrance
        else:
            self.entrance = _new_context()
            self.entrance.verify_mode = _MODES[client_cert]
        self.entrance.sni_callback = self._choose

    def wrap(self, sock: socket.SocketType) -> TlsSocket:
        """Takes over `sock`. The handshake happens as the result is read. Raises OSError."""
        plain = socket.socket(sock.family, socket.SOCK_STREAM, 0, sock.detach())
        plain.setblocking(False)
        return cast(
            TlsSocket, self.entrance.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
        )

    def _choose(self, sock: ssl.SSLSocket | ssl.SSLObject, name: str | None, _entrance: object) -> None:
        name = (name or "").lower().rstrip(".")
        sock.context = self._by_name.get(name) or self._by_name.get(
            f"*.{name.partition('.')[2]}", self._default
        )


def _context_for(pairs: list[_Pair], authority: tuple[Part, bytes] | None) -> ssl.SSLContext:
    context = _new_context()
    for pair in reversed(pairs):  # Of two with one kind of key, the last that is loaded stays.
        pair.load_into(context)
    if authority:
        context.verify_mode = ssl.CERT_OPTIONAL  # The entrance decides; this only has `getpeercert` tell all.
        try:
            with _as_file(authority[1]) as path:
                context.load_verify_locations(path)
        except ssl.SSLError:
            raise PreforkError(
                f"Cannot use {authority[0].name}: expected PEM certificates (--client-ca)."
            ) from None
    return context


def check() -> None:
    """A program, by which the master tries credentials on its standard input. It prints what is wrong, as JSON."""
    try:
        keyring = Keyring(Credentials(0, [Part(*each) for each in json.loads(sys.argv[1])]), "required")
        verdict: dict[str, object] = {"out_of_date": keyring.out_of_date}
    except PreforkError as error:
        verdict = {"problem": str(error)}
    os.write(1, json.dumps(verdict).encode())
