"""--sticky: sending one visitor to one place, which is a backend or a worker's slot. There is no I/O here.

Each place has a label, and the choice follows from the labels and the request alone. So every process makes the
same one, before and after a reload, and nothing is remembered about a visitor.

    client      the place that ranks highest for the visitor's address; when one leaves, only its visitors move
    cookie      the place whose label is in the cookie; a visitor who has none is balanced as usual, and given one
"""

import math
import re
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import TypeVar

from prefork.http.head import Head

T = TypeVar("T")


def label_of(name: str) -> bytes:
    """A label that does not give the name away."""
    return blake2b(name.encode(), digest_size=6).hexdigest().encode()


def _rank(client: bytes, label: bytes, weight: int) -> float:
    """Rendezvous hashing. With this logarithm each place comes first in proportion to its weight."""
    draw = int.from_bytes(blake2b(b"%b %b" % (label, client), digest_size=6).digest())
    return weight / -math.log((draw + 0.5) / (1 << 48))


class Sticky:
    """`mode` is "client" or "cookie". Each set of places needs a `cookie` name of its own."""

    def __init__(self, mode: str, cookie: bytes = b"prefork") -> None:
        self._by_cookie = mode == "cookie"
        self._cookie = cookie
        self._find_label = re.compile(rb"(?:^|;)[ \t]*%b=([0-9a-z]+)" % re.escape(cookie)).search

    def find(
        self,
        head: Head,
        client: str | None,
        places: Mapping[bytes, T],
        weigh: Callable[[T], int] = lambda _: 1,
    ) -> T | None:
        """The visitor's place, among those that are usable. If None, choose freely and send `claim`."""
        if self._by_cookie:
            found = self._find_label(head.get(b"cookie") or b"")
            return places.get(found[1]) if found else None
        if not places:
            return None
        address = (client or "").encode()
        return places[max(places, key=lambda label: _rank(address, label, weigh(places[label])))]

    def claim(self, label: bytes, scheme: str) -> bytes:
        """The header line, if any is needed, that brings the visitor back to this place."""
        if not self._by_cookie:
            return b""
        secure = b"; Secure" if scheme == "https" else b""
        return b"set-cookie: %b=%b; Path=/; HttpOnly; SameSite=Lax%b\r\n" % (self._cookie, label, secure)
