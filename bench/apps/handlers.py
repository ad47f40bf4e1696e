"""The varied app as prefork's own handlers."""

from bench.apps.varied import answer
from prefork import Request, Response


def handler(request: Request) -> Response:
    tag = request.headers.get("x-request-id")
    return Response(answer(request.path, len(request.body)), headers={"X-Request-Id": tag} if tag else None)


async def async_handler(request: Request) -> Response:
    return handler(request)
