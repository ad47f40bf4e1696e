"""The bare and shapes apps as prefork's own handlers. They are apart, so that no peer imports prefork."""

from bench.apps import NO_ID, PADDING, shapes
from prefork import Request, Response


def handler(request: Request) -> Response:
    if request.method == "POST":
        len(request.body)
    tag = request.headers.get("x-request-id", NO_ID)
    host, _ = request.client or ("", 0)
    return Response(host + PADDING[tag[:2]], headers={"ETag": f'"{tag[:16]}"', "X-Request-Id": tag})


async def async_handler(request: Request) -> Response:
    return handler(request)


def shaped_handler(request: Request) -> Response:
    tag = request.headers.get("x-request-id", NO_ID)
    return Response(shapes.answer(request.path, len(request.body)), headers={"X-Request-Id": tag})


async def shaped_async_handler(request: Request) -> Response:
    return shaped_handler(request)
