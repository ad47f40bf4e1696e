"""What happens when an app raises: the log gets the traceback, and the client a bare 500."""

from collections.abc import Callable

from prefork import log
from prefork.log import logger
from prefork.process import exits
from prefork.server.request import Request

# The worker sets these two.
leave: Callable[[int], object] = exits.end  # drain, and then exit with this code
in_forked_child = False


class ClientGone(ConnectionError):
    """Raised in an app that goes on streaming to a client that has left."""


class BadRequest(ValueError):
    """Raised in an app by what it asked of a request. Uncaught, it becomes a 400."""


def report(request: Request, error: BaseException) -> None:
    """Log `error`, and fail the request unless it is over."""
    if isinstance(error, BadRequest) and not (request.over or in_forked_child):
        return request.fail(400, str(error))
    log_failure(f"{request.head.method} {request.head.raw_path.decode('latin-1')}", error)
    request.fail()


def log_failure(where: str, error: BaseException) -> None:
    if in_forked_child:
        exits.end_child(error)
    log.revive()
    if isinstance(error, SystemExit):
        logger.error("The app called sys.exit(%r) in %s", error.code, where)
        if code := exits.code_of(error):
            leave(code)
    elif not _is_about_leaving(error):
        logger.error("Exception in %s", where, exc_info=error)


def _is_about_leaving(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_about_leaving, error.exceptions))
    return isinstance(error, ClientGone) or (error is not None and isinstance(error.__context__, ClientGone))
