"""A Flask app with a form, an upload, a stream, server-sent events and a download. Nothing in it knows of prefork.

prefork serve examples.flask_notes:app --threads 8
curl localhost:8000/ -d name=Ada
curl localhost:8000/upload -F file=@README.md
curl localhost:8000/events
"""

import hashlib
import itertools
import time
from collections.abc import Iterator

from flask import Flask, Response, render_template_string, request, send_file

app = Flask(__name__)

PAGE = "<p>Hello, {{ name }}</p><form method=post><input name=name><button>Greet</button></form>"


@app.route("/", methods=["GET", "POST"])
def greet() -> str:
    return render_template_string(PAGE, name=request.form.get("name", "stranger"))


@app.post("/upload")
def upload() -> dict[str, str | None]:
    file, digest = request.files["file"], hashlib.sha256()
    while block := file.read(1 << 16):
        digest.update(block)
    return {"name": file.filename, "sha256": digest.hexdigest()}


@app.get("/squares.csv")
def squares() -> Response:
    return Response((f"{n},{n * n}\n" for n in range(1000)), mimetype="text/csv")


@app.get("/events")
def events() -> Response:
    """Each listener occupies a thread for as long as it listens, hence --threads."""

    def ticks() -> Iterator[str]:
        for number in itertools.count():
            yield f"data: {number}\n\n"
            time.sleep(0.1)

    return Response(ticks(), mimetype="text/event-stream")


@app.get("/download")
def download() -> Response:
    return send_file(__file__, as_attachment=True)
