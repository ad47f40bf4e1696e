"""The worker that serves the dashboard, on the admin connections that the master passes to it.

It imports inside `run`, so that the template does not hand an event loop to every other worker.
"""

from collections import deque
from dataclasses import replace

from prefork.process.channel import Message
from prefork.worker import serving
from prefork.worker.runtime import Runtime


def run(runtime: Runtime) -> None:
    import asyncio

    from prefork.adapters.asgi import AsgiAdapter
    from prefork.jobs.web.dashboard import Dashboard
    from prefork.jobs.web.guard import Guard, is_loopback
    from prefork.worker.job import load as load_queue
    from prefork.worker.serving_async import serve_async

    asked: deque[asyncio.Future[Message]] = deque()

    async def status() -> Message:
        asked.append(answer := asyncio.get_running_loop().create_future())
        runtime.send({"op": "dashboard-status"})
        return dict(await asyncio.shield(answer))

    runtime.on("dashboard-status", lambda message: asked.popleft().set_result(message["status"]))
    queue = load_queue(runtime.order["app"]) if runtime.order["app"] else None
    host, port = runtime.order["addresses"][0]
    app = Dashboard(
        queue, status, Guard(runtime.settings.admin_token, local=port is None or is_loopback(host))
    )
    # A connection that was kept alive could bring the next probe here, and not to the master.
    settings = replace(
        runtime.settings,
        keep_alive=0,
        access_log=False,
        root_path="",
        reload_check=None,
        max_body=0,
    )
    serve_async(
        runtime,
        serving.make_site(runtime, settings),
        lambda _lane, tasks: AsgiAdapter(app, settings, tasks, {}).serve,
    )
