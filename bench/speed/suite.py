"""The rows on speed, by name."""

from functools import partial

from bench.results import Suite
from bench.rounds import Effort
from bench.speed import master, rates

METHOD = """
One worker and its master share one CPU, and wrk has another, with 64 keep-alive connections. The bare app
reads the body and answers with the client's address; the frameworks do the same as a JSON endpoint. Rows with
two workers pin nothing.
"""

SUITE = Suite(
    "Speed",
    METHOD,
    {
        "wsgi": partial(rates.bare, "wsgi"),
        "asgi": partial(rates.bare, "asgi"),
        "flask": partial(rates.framework, "Flask", "wsgi"),
        "fastapi": partial(rates.framework, "FastAPI", "asgi"),
        "django": partial(rates.framework, "Django", "wsgi"),
        "identical": rates.identical,
        "counting": rates.counting,
        "master": master.passing_through,
        "start": master.start,
    },
    Effort(seconds=0.6, rounds=5),
)
