"""--http-bind: sending whoever comes by plain HTTP to the same URL over TLS."""

import re

from prefork.net.peer import Endpoint
from prefork.proxy import addresses
from prefork.server.request import App, Request

# One file name and no more, so that no other path can be reached in the clear by way of dots or escapes.
_IS_CHALLENGE = re.compile(rb"/\.well-known/acme-challenge/(?!\.)[\w.-]*").fullmatch
_PORT = re.compile(rb":\d*\Z")


def redirecting(app: App, secure: list[Endpoint]) -> App:
    """`secure` is where TLS is served."""
    ports = [port for _, port in secure if port] or [443]
    suffix = b"" if 443 in ports else b":%d" % ports[0]

    def serve(request: Request) -> None:
        head, peer = request.head, request.peer
        if peer.security or _IS_CHALLENGE(head.raw_path):
            return app(request)
        host = head.get(b"host") or addresses.join(peer.server[0], 0).encode()
        target = head.target if head.target.startswith(b"/") else b"/"
        # After a 301 a client may turn a POST into a GET; very old ones do not know 308.
        status = 301 if head.method in ("GET", "HEAD") else 308
        request.tell(status, "", (b"location", b"https://" + _PORT.sub(b"", host) + suffix + target))

    return serve
