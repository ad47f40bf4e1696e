"""The access log: one line for each request, on the logger `prefork.access`."""

import logging

from prefork import log
from prefork.server.connection import Connection
from prefork.server.origin import origin

_logger = logging.getLogger("prefork.access")


class AccessLog:
    def __init__(self, handler: log.Handler, worker_id: int) -> None:
        self._handler = handler
        self._worker_id = worker_id
        if not _logger.level:
            _logger.setLevel(logging.INFO)  # It was asked for by name, whatever --log-level says.

    def record(self, conn: Connection, status: int, size: int, seconds: float) -> None:
        if _logger.level > logging.INFO:
            return
        head = conn.head
        client = origin(conn, head.fields)[0] if head else conn.peer
        host = client[0] if client else "-"
        request = head.line.decode("latin-1").replace('"', "%22") if head else "-"
        message = f'{host} "{request}" {status} {size} {seconds * 1000:.2f}ms'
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
            }
        if customised:
            _logger.info("%s", message, extra={"fields": fields})
        else:
            self._handler.write("INFO", _logger.name, message, fields)
