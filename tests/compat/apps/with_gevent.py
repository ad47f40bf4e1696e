"""An app that was written for gunicorn's gevent worker, and patches the standard library itself."""

from gevent import monkey

monkey.patch_all()

import threading
import time

import flask
import gevent

app = flask.Flask(__name__)
meeting = threading.Barrier(2)


@app.post("/")
def echo():
    gevent.spawn_later(0.05, print, "ran in the background")
    return gevent.spawn(bytes.upper, flask.request.get_data()).get()


@app.get("/meet")
def meet():
    return str(meeting.wait(30))


@app.get("/hang")
def hang():
    time.sleep(600)
