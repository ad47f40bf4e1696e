"""The access log: one line for each request, on the logger `prefork.access`."""

import json
import logging
from collections.abc import Iterable

from prefork import log
from prefork.http.answer import Answer
from prefork.http.head import Head
from prefork.net.peer import Peer

_logger = logging.getLogger("prefork.access")
_OWN_KEYS = frozenset(
    "time level logger process pid message client method path status bytes duration_ms worker backend".split()  # noqa: SIM905
)


class _Field:
    """A header, as --access-log-field names it. With no side named, the request is asked before the response."""

    def __init__(self, spelling: str) -> None:
        self._side, _, name = spelling.lower().rpartition(":")
        self._name = name.encode()
        self.key = f"header:{name}" if spelling.lower() in _OWN_KEYS else spelling.lower()

    def read(self, head: Head | None, answer: Answer | None) -> str | None:
        value = head.get(self._name) if head and self._side != "response" else None
        if value is None and answer and self._side != "request":
            value = answer.get(self._name)
        return None if value is None else value.decode("latin-1")


class AccessLog:
    def __init__(self, handler: log.Handler, worker_id: int, headers: Iterable[str] = ()) -> None:
        self._handler = handler
        self._worker_id = worker_id
        self._fields = [*map(_Field, headers)]
        self._backends: dict[Head, str] | None = None
        if not _logger.level:
            _logger.setLevel(logging.INFO)  # It was asked for by name, whatever --log-level says.

    def add_backends(self) -> dict[Head, str]:
        """From now on each record names the backend that has been entered here for its request."""
        self._backends = {}
        return self._backends

    def record(
        self, peer: Peer, head: Head | None, answer: Answer | None, status: int, size: int, seconds: float
    ) -> None:
        backend = self._backends.pop(head, None) if self._backends and head else None
        if _logger.level > logging.INFO:
            return
        client = peer.origin(head)[0] if head else peer.address
        host = client[0] if client else "-"
        request = head.line.decode("latin-1").replace('"', "%22") if head else "-"
        message = f'{host} "{request}" {status} {size} {seconds * 1000:.2f}ms'
        extras = {each.key: each.read(head, answer) for each in self._fields} if self._fields else {}
        if self._backends is not None:
            extras = {**extras, "backend": backend}
        for key, value in extras.items():
            message += f" {key}={'-' if value is None else json.dumps(value)}"
        # A record costs more than the rest of a request, so make one only if the app has asked to see it.
        customised = _logger.handlers or _logger.filters or log.logger.handlers != [self._handler]
        fields: dict[str, object] = {}
        if customised or self._handler.as_json:
            fields = {
                "client": host,
                "method": head and head.method,
                "path": head and head.target.decode("latin-1"),
                "status": status,
                "bytes": size,
                "duration_ms": round(seconds * 1000, 3),
                "worker": self._worker_id,
                **extras,
            }
        if customised:
            _logger.info("%s", message, extra={"fields": fields})
        else:
            self._handler.write("INFO", _logger.name, message, fields)
