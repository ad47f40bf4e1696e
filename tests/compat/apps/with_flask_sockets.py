"""WebSockets under WSGI, by flask-sock and by Flask-SocketIO."""

import os
import time

from flask import Flask, abort, request
from flask_sock import Sock
from flask_socketio import SocketIO, emit

from prefork.adapters import wsgi_socket

wsgi_socket.MOST_SOCKETS = int(os.environ.get("MOST_SOCKETS", wsgi_socket.MOST_SOCKETS))

app = Flask(__name__)
sock = Sock(app)
io = SocketIO(app, async_mode="threading")


@app.before_request
def guard():
    time.sleep(float(request.args.get("sleep", 0)))
    if "forbidden" in request.args:
        abort(403)
    if "late" in request.args:
        print("waiting to shake hands")
        while not os.path.exists("go"):
            time.sleep(0.01)


@app.get("/")
def page():
    return "x" * int(request.args.get("size", 1))


@sock.route("/echo")
def echo(client):
    try:
        while (message := client.receive()) != "bye":
            if message == "raise":
                raise RuntimeError("a fault of the app")
            client.send(message)
    finally:
        print("echo is over")


@io.on("connect")
def connect(auth):
    return auth != {"name": "stranger"}


@io.on("say")
def say(words):
    emit("said", words, broadcast=True)
    return len(words)
