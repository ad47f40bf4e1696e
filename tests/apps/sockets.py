"""WebSockets in plain ASGI. Anything else goes to the sample app."""

import asyncio
import itertools
import json

import sample
from sample import note

ACCEPT = {"type": "websocket.accept"}


async def echo(receive, send):
    while (message := await receive())["type"] == "websocket.receive":
        await send({**message, "type": "websocket.send"})
    note(f"disconnect {message['code']} {message['reason']}")


async def events(receive, send):
    """Server-sent events without end, which stop when the app is told that the client has gone."""

    async def tick():
        while True:
            await send({"type": "http.response.body", "body": b"data: tick\n\n", "more_body": True})
            await asyncio.sleep(0.02)

    await send({"type": "http.response.start", "status": 200, "headers": []})
    ticking = asyncio.create_task(tick())
    while (await receive())["type"] != "http.disconnect":
        pass
    ticking.cancel()
    note("events disconnected")


async def app(scope, receive, send):
    if scope["type"] == "http" and scope["path"] == "/events":
        return await events(receive, send)
    if scope["type"] != "websocket":
        return await sample.asgi(scope, receive, send)
    assert await receive() == {"type": "websocket.connect"}
    match scope["path"]:
        case "/refuse":
            return await send({"type": "websocket.close"})
        case "/deny":
            await send(
                {"type": "websocket.http.response.start", "status": 401, "headers": [(b"why", b"who")]}
            )
            await send({"type": "websocket.http.response.body", "body": b"no ", "more_body": True})
            return await send({"type": "websocket.http.response.body", "body": b"entry"})
        case "/raise-early":
            raise RuntimeError("before accepting")
        case "/ignore":
            return
        case "/forge":
            return await send(ACCEPT | {"headers": [(b"a", b"b\r\nforged: yes")]})
        case "/choose":
            await send(ACCEPT | {"subprotocol": scope["subprotocols"][-1], "headers": [(b"x-room", b"7")]})
        case _:
            await send(ACCEPT)
    match scope["path"]:
        case "/scope":
            await send({"type": "websocket.send", "text": json.dumps(scope, default=bytes.decode)})
        case "/close":
            return await send({"type": "websocket.close", "code": 4001, "reason": "é" * 100})
        case "/return":
            return
        case "/raise":
            raise RuntimeError("after accepting")
        case "/deaf":
            await asyncio.Event().wait()
        case "/flood":
            try:
                for _ in itertools.count():
                    await send({"type": "websocket.send", "bytes": bytes(1 << 16)})
            except OSError:
                return note("flood stopped")
        case "/impatient":
            for _ in range(20):
                try:
                    await asyncio.wait_for(receive(), 0.001)
                except TimeoutError:
                    pass
            await send({"type": "websocket.send", "text": "ready"})
    await echo(receive, send)
