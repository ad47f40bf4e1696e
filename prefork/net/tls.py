"""A TLS socket that a `Stream` can use like any other, and what it knows of its client."""

import errno
import re
import socket
import ssl
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from prefork.net.backlog import Encrypting
from prefork.net.peer import ClientCertificate, Security

_RECORD = 16384
_MOST_RECORDS = 8  # in one read
_VERSIONS = {"TLSv1.2": 0x0303, "TLSv1.3": 0x0304}
# RFC 4514, 3, with e-mail as OpenSSL spells it
_SHORT_NAMES = {
    "commonName": "CN", "localityName": "L", "stateOrProvinceName": "ST", "organizationName": "O",
    "organizationalUnitName": "OU", "countryName": "C", "streetAddress": "STREET", "domainComponent": "DC",
    "userId": "UID",
}  # fmt: skip
_SPECIAL = re.compile(r'["+,;<>\\]|^[ #]| \Z')
_CONTROL = re.compile(r"[\0-\x1f\x7f]")


class TlsSocket(ssl.SSLSocket, Encrypting):
    """It would block as a plain socket does, with BlockingIOError.

    A `send` that has stopped short must be followed by one that begins with the bytes that it left.
    """

    peeking = False  # at a PROXY header, which OpenSSL must not see; `skip` consumes it
    # It has left TLS or been detached. OpenSSL remembers the descriptor's number, and must not use it again.
    _ended = False

    def recv(self, buflen: int = _RECORD, flags: int = 0) -> bytes:
        """Whole records, so that nothing stays in OpenSSL, where no poller would see it."""
        if self._ended or self.peeking:
            return socket.socket.recv(self, _RECORD, socket.MSG_PEEK if self.peeking else 0)
        try:
            data = self.read(_RECORD)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise BlockingIOError from None
        if len(data) < _RECORD:
            return data
        records = [data]
        with suppress(OSError):  # If it is broken, the next read says so.
            while len(records[-1]) == _RECORD and len(records) < _MOST_RECORDS:
                records.append(self.read(_RECORD))
        if not records[-1]:
            with suppress(OSError):  # The end has been read with them, so make the poller tell of it again.
                socket.socket.shutdown(self, socket.SHUT_RD)
        return b"".join(records)

    def skip(self, size: int) -> None:
        with suppress(OSError):  # If it is broken, the next read says so.
            socket.socket.recv(self, size)

    def send(self, data: Any, flags: int = 0) -> int:
        if self._ended:
            raise BrokenPipeError(errno.EPIPE, "The connection has ended")
        sent = 0
        try:
            sent = self.write(data)
            while sent < len(data):
                sent += self.write(memoryview(data)[sent:])
        except ssl.SSLWantReadError:  # Waiting for the socket to be writable would spin, since it is already.
            raise OSError(errno.EPROTO, "The client left a message of TLS half sent") from None
        except ssl.SSLWantWriteError:
            if not sent:
                raise BlockingIOError from None
        return sent

    def sendmsg(self, buffers: Iterable[Any], *_: Any) -> int:  # type: ignore[override]
        """Send nothing. The caller goes on to `send` each piece, which is how it would be repeated."""
        return 0

    def say_goodbye(self) -> None:
        if not self._ended:
            self._ended = True
            with suppress(OSError, ValueError):  # Ours has gone; the client's is not worth waiting for.
                self.unwrap()

    def detach(self) -> int:
        self._ended = True
        return super().detach()

    def security(self) -> Security:
        """Once the handshake is over.

        Raises ValueError if the connection has broken since, and that or OSError if a certificate is unreadable.
        """
        name, certificate = (self.cipher() or ("",))[0], None
        if der := self.getpeercert(binary_form=True):
            facts: Any = self.getpeercert()
            subject = [pair for part in facts["subject"] for pair in part]
            certificate = ClientCertificate(
                pem=ssl.DER_cert_to_PEM_cert(der),
                subject=distinguished_name(facts["subject"]),
                common_name=dict(subject).get("commonName", ""),
                issuer=distinguished_name(facts["issuer"]),
                serial=facts["serialNumber"],
                begins=facts["notBefore"],
                ends=facts["notAfter"],
            )
        return Security(_VERSIONS.get(self.version() or "", 0), _cipher_numbers().get(name, 0), certificate)


@cache
def _cipher_numbers() -> dict[str, int]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    return {each["name"]: each["id"] & 0xFFFF for each in context.get_ciphers()}


def distinguished_name(parts: tuple[tuple[tuple[str, str], ...], ...]) -> str:
    """As RFC 4514 spells it, so that no value can pass for a further attribute."""

    def escaped(value: str) -> str:
        return _CONTROL.sub(lambda found: f"\\{ord(found[0]):02X}", _SPECIAL.sub(r"\\\g<0>", value))

    return ",".join(
        "+".join(f"{_SHORT_NAMES.get(kind, kind)}={escaped(value)}" for kind, value in part)
        for part in reversed(parts)
    )
