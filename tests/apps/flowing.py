"""An ASGI app for streams that last. Any other path is `sample`'s."""

import asyncio
import hashlib

import sample
from sample import note

PAGE = b"<!doctype html><title>flowing</title>"
released = asyncio.Event()
progress = {"sent": 0}


async def app(scope, receive, send):
    if scope["type"] == "websocket":
        return await talk(scope, receive, send)
    if scope["type"] != "http":
        return

    async def start(kind=b"text/plain"):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})

    async def write(body, more=False):
        await send({"type": "http.response.body", "body": body, "more_body": more})

    match scope["path"]:
        case "/page":
            await start(b"text/html")
            await write(PAGE)
        case "/events":
            await start(b"text/event-stream")
            await write(b"data: first\n\n", more=True)
            while (await receive())["type"] != "http.disconnect":
                pass
            note("disconnected")
        case "/silent":
            note("waiting")
            while (await receive())["type"] != "http.disconnect":
                pass
            note("disconnected")
        case "/flood":
            await start()
            for _ in range(4096):
                await write(bytes(65536), more=True)
                progress["sent"] += 65536
            await write(b"")
        case "/progress":
            await start()
            await write(b"%d" % progress["sent"])
        case "/later":  # It reads nothing of the body until /release.
            await released.wait()
            digest, message = hashlib.sha256(), {"more_body": True}
            while message["more_body"]:
                digest.update((message := await receive())["body"])
            await start()
            await write(digest.hexdigest().encode())
        case "/release":
            released.set()
            await start()
            await write(b"")
        case "/broken":
            await start()
            await write(b"half", more=True)
            raise RuntimeError("midway")
        case _:
            await sample.asgi(scope, receive, send)


async def talk(scope, receive, send):
    await receive()
    if scope["path"] == "/private":
        return await send({"type": "websocket.close"})
    await send({"type": "websocket.accept", "subprotocol": next(iter(scope["subprotocols"]), None)})
    while (message := await receive())["type"] == "websocket.receive":
        if message.get("text") == "version":
            await send({"type": "websocket.send", "text": scope["http_version"]})
        elif message.get("text") == "bye":
            return await send({"type": "websocket.close", "code": 4000})
        else:
            await send({**message, "type": "websocket.send"})
    note(f"closed with {message['code']}")
