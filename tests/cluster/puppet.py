"""Workers of each kind that do as messages and requests tell them."""

import asyncio
import os
import sys
import time

from prefork import PreforkError, current_worker

worker = current_worker()


def obey(message):
    match message:
        case {"exit": code}:
            sys.exit(code)
        case {"env": name}:
            worker.send(os.environ.get(name))
        case {"broadcast": messages}:
            for each in messages:
                worker.broadcast(each)
        case {"tell": to, "what": what}:
            worker.send(what, to=to)
        case {"pour": count, "size": size}:
            for number in range(count):
                worker.send([number, "x" * size])
        case {"flood": to}:
            worker.send(flood(to))
        case "who":
            worker.send([worker.id, worker.slot, worker.pid])
        case "leave":
            worker.disconnect()
        case "raise":
            raise RuntimeError("from a listener")
        case _:
            worker.send(message)


def flood(to):
    for count in range(1000):
        try:
            worker.send([count, "x" * (4 << 20)], to=to)
        except PreforkError as error:
            return [count, str(error)]


def listen():
    worker.on("message", obey)
    worker.on("drain", lambda: worker.send("draining"))


def main():
    listen()
    worker.wait()


async def async_main():
    loop, drained = asyncio.get_running_loop(), asyncio.Event()

    @worker.on("message")
    async def on_message(message):
        assert asyncio.get_running_loop() is loop
        obey(message)

    worker.on("drain", drained.set)
    await drained.wait()


def late():
    """Reads nothing until the file `listen` exists, and then reports the first item of each message."""
    if os.environ.get("EAGER"):
        return main()
    while not os.path.exists("listen"):
        time.sleep(0.005)
    worker.on("message", lambda message: worker.send(message[0]))
    worker.wait()


def run(source):
    return lambda: exec(source, globals())


def _answer(path):
    worker.send(path)
    while path == "/slow" and not os.path.exists("finish"):
        time.sleep(0.005)
    return str(worker.id).encode()


def handler():
    listen()
    return lambda request: _answer(request.path)


def wsgi():
    listen()

    def app(environ, start_response):
        start_response("200 OK", [])
        return [_answer(environ["PATH_INFO"])]

    return app


def asgi():
    listen()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": _answer(scope["path"])})

    return app
