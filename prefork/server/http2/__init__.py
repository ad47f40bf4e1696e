"""HTTP/2 on one transport, for a lane whose app never blocks."""

from prefork.server.http2.session import Http2Session

__all__ = ["Http2Session"]
