"""Tasks for real workers. Each run leaves a line in runs.txt, and a gate is a file that a test creates."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import subprocess
import time
from pathlib import Path

from prefork.jobs import Queue, current_job

queue = Queue(lease=float(os.environ.get("LEASE", 15)), keep_at_most=int(os.environ.get("KEEP", 100_000)))
RELEASE = Path("release").read_text() if os.path.exists("release") else None


def note(name):
    with open("runs.txt", "a") as file:
        file.write(f"{name} {os.getpid()}\n")


def pass_gate(name):
    while not os.path.exists(name):
        time.sleep(0.005)


@queue.task
def quick(name, seconds=0):
    note(name)
    time.sleep(seconds)
    return name


@queue.task
def gated(name):
    current_job().log("Waiting for %s", name)
    current_job().progress(1, 4, "Waiting")
    note(name)
    pass_gate(name)
    return {"pid": os.getpid(), "release": RELEASE}


@queue.task(concurrency=1)
def exclusive(name):
    os.mkdir("held")
    time.sleep(0.02)
    os.rmdir("held")


@queue.task
async def doubled(number):
    await asyncio.sleep(0)
    current_job().log("Doubling")
    return 2 * number


@queue.task
def pooled(numbers):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(abs, numbers)


@queue.task
def broken(text):
    current_job().log(text)
    raise ValueError(text[:40])


@queue.task
def hog(name, seconds):
    note(name)
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))  # PyDLL keeps the GIL


@queue.task
def suicide(name):
    note(name)
    os.kill(os.getpid(), signal.SIGKILL)


@queue.task
def gated_suicide(name):
    note(name)
    pass_gate(name)
    os._exit(1)


@queue.task
def parent(name):
    child = subprocess.Popen(["sleep", "60"])
    current_job().progress(0, message=f"{os.getpid()} {child.pid}")
    child.wait()


@queue.task
def tidy(name, manner):
    """Runs for ever, in one manner or another, and notes whether it got to clean up."""
    note(name)
    try:
        while True:
            try:
                time.sleep(0.01 if manner == "naps" else 600)
            except BaseException:
                if manner != "stubborn":
                    raise
    finally:
        note(f"{name}-cleaned")


@queue.task
async def atidy(name, manner=None):
    note(name)
    try:
        await asyncio.sleep(600)
    finally:
        note(f"{name}-cleaned")


@queue.task
async def agated(name):
    note(name)
    while not os.path.exists(name):
        await asyncio.sleep(0.005)
    return [current_job().id, id(asyncio.get_running_loop())]


@queue.task
async def exits():
    async def child():
        raise SystemExit(3)

    await asyncio.gather(child())


@queue.task
def total():
    return [job.result for job in current_job().after]


@queue.task
async def gated_total(name):
    await agated(name)
    results = total()
    note(f"{name}-done")
    return results


@queue.task(concurrency=1, key="account")
def per_account(account, name):
    note(name)
    pass_gate(name)


@queue.task
def chatty(name):
    note(name)
    pass_gate(name)
    for step in range(50):
        current_job().progress(step, 50)
        current_job().log("Step %d", step)
    note(f"{name}-done")


@queue.task
def chatty_then_gated(name):
    chatty(name)
    pass_gate(f"{name}-end")


def handler(request):
    return f"app: {request.method} {request.path}"


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [f"app: {environ['REQUEST_METHOD']} {environ['PATH_INFO']}".encode()]


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": f"app: {scope['method']} {scope['path']}".encode()})
