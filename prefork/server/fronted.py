"""How a worker learns who is behind the front: from the *note*, a header that ends each request's head.

No client can forge one. A worker believes notes only if all its connections come from fronts, through the master,
and a front drops any header of that name that it was sent. The app never sees it.
"""

import json
from binascii import a2b_base64, b2a_base64
from urllib.parse import quote, unquote

from prefork.http.head import Layout, is_small, layouts
from prefork.http.memo import Memo
from prefork.net.peer import ClientCertificate, Peer, Security, TrustedProxies
from prefork.server.request import App, Request

NOTE = b"prefork-client"

_NONE = "-"


def write_note(peer: Peer, http2: bool) -> bytes:
    """The header line. It is the same for every request of a connection."""
    host, port = peer.address or (_NONE, 0)
    server, server_port = peer.server
    version, cipher, certificate = peer.security or (0, 0, None)
    facts = (
        int(http2), host, port, quote(server, ":", errors="surrogateescape"), server_port or 0, version, cipher,
        b2a_base64(json.dumps(certificate).encode(), newline=False).decode() if certificate else _NONE,
    )  # fmt: skip
    return b"%b: %b\r\n" % (NOTE, " ".join(map(str, facts)).encode())


def _without_note(layout: Layout) -> Layout | None:
    return layouts[layout.spellings[:-1]] if layout.names[-1:] == [NOTE] else None


def behind_front(app: App, proxies: TrustedProxies) -> App:
    """The same app, to which each request looks as it did to the front."""
    stripped: Memo[Layout, Layout | None] = Memo(_without_note, is_small)

    def serve(request: Request) -> None:
        head = request.head
        if layout := stripped[head.layout]:  # The worker's own --reload-check has no note.
            head.layout = layout
            note = head.values.pop(len(layout.names)).decode()
            http2, host, port, server, server_port, version, cipher, certificate = note.split(" ")
            request.peer = peer = Peer(
                None if host == _NONE else (host, int(port)),
                (
                    unquote(server, errors="surrogateescape") if "%" in server else server,
                    int(server_port) or None,
                ),
                "http" if version == "0" else "https",
                proxies,
            )
            if version != "0":
                shown = (
                    None if certificate == _NONE else ClientCertificate(*json.loads(a2b_base64(certificate)))
                )
                peer.security = Security(int(version), int(cipher), shown)
            if http2 == "1":
                head.version, head.line = "2", head.line[:-3] + b"2"
        app(request)

    return serve
