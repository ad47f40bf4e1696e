"""A JSON endpoint in FastAPI."""

from fastapi import FastAPI, Request, Response

from bench.apps import NO_ID, item, marks

asgi = FastAPI()


@asgi.api_route("/items/{number}", methods=["GET", "POST"])
async def view(number: int, request: Request, response: Response) -> dict[str, object]:
    tag = request.headers.get("x-request-id", NO_ID)
    order = await request.json() if request.method == "POST" else None
    response.headers.update(marks(tag))
    return item(number, tag, request.client and request.client.host, order)
