"""Socket.IO, whose polling keeps each session in the memory of one worker."""

import os

import socketio

server = socketio.AsyncServer(async_mode="asgi")
app = socketio.ASGIApp(server)


@server.event
def where(_sid):
    return os.getpid()
