"""A JSON endpoint in Flask."""

from flask import Flask, request

from bench.apps import NO_ID, item, marks

wsgi = Flask(__name__)


@wsgi.route("/items/<int:number>", methods=["GET", "POST"])
def view(number: int) -> tuple[dict[str, object], dict[str, str]]:
    tag = request.headers.get("X-Request-Id", NO_ID)
    order = request.get_json() if request.method == "POST" else None
    return item(number, tag, request.remote_addr, order), marks(tag)
