"""Asking a backend whether it is well, on a connection of its own."""

import re
from collections.abc import Callable

from prefork.proxy.pool import Pool
from prefork.proxy.upstream import Upstream

_REQUEST = "{} HTTP/1.1\r\nHost: {}\r\nUser-Agent: prefork\r\nConnection: close\r\n\r\n"
_STATUS = re.compile(rb"(?:HTTP/1\.[01] 1\d\d(?:[^\r]*\r\n)+?\r\n)*+HTTP/1\.[01] ([2-9]\d\d)").match
_MOST_READ = 1 << 16


class Probe:
    """`report` is told what was wrong, or None, and then discards `upstream`. Raises OSError.

    With a `health` URL, the backend must answer that with 2xx or 3xx. Otherwise one that `must_answer` must give
    any status to `OPTIONS *`, and any other need only accept the connection.
    """

    def __init__(
        self, pool: Pool, health: str, host: str, must_answer: bool, report: Callable[[str | None], object]
    ) -> None:
        self._strict = bool(health)
        self._report = report
        self._heard = b""
        if health.startswith("http://"):
            host, _, path = health.removeprefix("http://").partition("/")
            health = f"/{path}"
        line = f"GET {health}" if health else "OPTIONS *"
        self._request = _REQUEST.format(line, host).encode() if health or must_answer else b""
        self.upstream = pool.connect(self)

    def on_connected(self) -> None:
        if self._request:
            self.upstream.send(self._request)
        else:
            self._report(None)

    def on_data(self, data: bytes) -> None:
        """A short answer is read to its end, so that the backend does not log a reset for each check."""
        self._heard += data
        if len(self._heard) > _MOST_READ or not self._strict or self._is_whole():
            self._conclude("Its answer is not HTTP/1.")

    def _is_whole(self) -> bool:
        head, blank, body = self._heard.partition(b"\r\n\r\n")
        if blank and head[9:12] in (b"204", b"304"):
            return True
        length = re.search(rb"(?i)\r\ncontent-length: *(\d{1,18})", head)
        return bool(blank) and (len(body) >= int(length[1]) if length else body.endswith(b"0\r\n\r\n"))

    def on_lost(self, upstream: Upstream) -> None:
        self._conclude(f"{upstream.error or 'It closed the connection'}.")

    def _conclude(self, otherwise: str) -> None:
        if not (match := _STATUS(self._heard)):
            self._report(otherwise)
        else:
            self._report(f"It answered {int(match[1])}." if self._strict and int(match[1]) >= 400 else None)

    def on_flushed(self) -> None:
        pass
