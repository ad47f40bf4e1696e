"""What happens when an app raises: the log gets the traceback, and the client a bare 500."""

from prefork import log
from prefork.http.head import Head
from prefork.log import logger
from prefork.process import exits
from prefork.server import forks
from prefork.server.connection import Connection


class ClientGone(ConnectionError):
    """Raised in an app that goes on streaming to a client that has left."""


class BadRequest(ValueError):
    """Raised in an app by what it asked of a request. Uncaught, it becomes a 400."""


def report(conn: Connection, head: Head, error: BaseException, unanswered: bool = True) -> None:
    """`unanswered` is False once the response has ended, as `conn` may then be serving another request."""
    if forks.in_child:
        exits.end_child(error)
    log.revive()
    request = f"{head.method} {head.raw_path.decode('latin-1')}"
    if isinstance(error, BadRequest) and unanswered:
        return conn.fail(400, str(error))
    if isinstance(error, SystemExit):
        logger.error("The app called sys.exit(%r) in %s", error.code, request)
        if code := exits.code_of(error):
            conn.lane.site.on_exit(code)
    elif not _is_about_leaving(error):
        logger.error("Exception in %s", request, exc_info=error)
    if unanswered:
        conn.fail()


def _is_about_leaving(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_about_leaving, error.exceptions))
    return isinstance(error, ClientGone) or (error is not None and isinstance(error.__context__, ClientGone))
