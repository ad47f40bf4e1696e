"""A JSON endpoint in FastAPI."""

from fastapi import FastAPI

asgi = FastAPI()


@asgi.get("/items/{number}")
async def item(number: int) -> dict[str, object]:
    return {"id": number, "name": "Widget", "tags": ["a", "b"]}
