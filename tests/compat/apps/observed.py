"""A Flask app and a FastAPI app, for whatever the environment sets to watch them."""

import os
import time

import fastapi
import flask

if os.environ.get("SENTRY_DSN"):
    import sentry_sdk

    sentry_sdk.init(auto_session_tracking=False, send_client_reports=False)

wsgi, asgi = flask.Flask(__name__), fastapi.FastAPI()


def act(what: str):
    if what.startswith("fail"):
        sentry_sdk.set_tag(what, "yes")
        raise LookupError(what)
    if what == "hang":
        time.sleep(600)
    return what


wsgi.get("/<what>")(act)


@asgi.get("/{what}")
async def act_on_the_loop(what: str):
    return act(what)
