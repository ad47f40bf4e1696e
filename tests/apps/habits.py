"""Things that apps do, and get away with under other servers."""

import asyncio
import logging.config
import multiprocessing
import os
import socket
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from urllib.parse import parse_qsl

from sample import note

socket.setdefaulttimeout(5)
pools = []


def wait_at(fifo):
    with open(fifo, "rb") as gate:
        gate.read(1)


def handler(request):
    match request.path:
        case "/fork":
            if pid := os.fork():
                return str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            if request.query["then"] == "exit":
                sys.exit(7)
            if request.query["then"] == "raise":
                raise RuntimeError("in the child")
            return "from the child"
        case "/pool":
            pools.append(ProcessPoolExecutor(1, multiprocessing.get_context(request.query["method"])))
            return str(pools[-1].submit(os.getpid).result())
        case "/terminate":
            context = multiprocessing.get_context("fork")
            child = context.Process(target=sum, args=(range(1 << 60),))
            child.start()
            child.terminate()
            child.join(5)
            code = child.exitcode
            child.kill()
            return str(code)
        case "/pool-then-crash":
            pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
            note(f"child {pools[-1].submit(os.getpid).result()}")
            os._exit(1)
        case "/thread":
            fifo = request.query["fifo"]
            threading.Thread(
                target=lambda: (threading.main_thread().join(), wait_at(fifo), note("done"))
            ).start()
        case "/logging":
            logging.config.dictConfig({"version": 1})
            raise RuntimeError("after dictConfig")
    return str(os.getpid())


async def async_handler(request):
    if request.path == "/cancelled":
        await cancelled_future()
    return handler(request)


def cancelled_future():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    return future


def wrapping_factory(loop, coroutine, **options):
    """As error trackers and tracers install."""

    async def wrapper():
        return await coroutine

    return asyncio.Task(wrapper(), loop=loop, **options)


async def leave(code):
    sys.exit(code)


async def asgi(scope, receive, send):
    assert scope["type"] == "http"
    query = dict(parse_qsl(scope["query_string"].decode()))
    match scope["path"]:
        case "/factory":
            asyncio.get_running_loop().set_task_factory(wrapping_factory)
        case "/exit-in-task":
            await asyncio.create_task(leave(int(query["code"])))
        case "/cancelled":
            await cancelled_future()
    await asyncio.sleep(float(query.get("sleep", 0)))
    await send({"type": "http.response.start", "status": 200})
    if "fifo" in query:
        for piece in (b"one", b"two"):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            wait_at(query["fifo"] + piece.decode())
    for _ in range(int(query.get("ticks", 0))):
        await send({"type": "http.response.body", "body": b".", "more_body": True})
        time.sleep(0.05)
    await send({"type": "http.response.body", "body": query.get("id", str(os.getpid())).encode()})
