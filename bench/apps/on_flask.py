"""A JSON endpoint in Flask."""

from flask import Flask

wsgi = Flask(__name__)


@wsgi.get("/items/<int:number>")
def item(number: int) -> dict[str, object]:
    return {"id": number, "name": "Widget", "tags": ["a", "b"]}
