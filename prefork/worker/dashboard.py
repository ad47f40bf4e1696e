"""The worker that serves the dashboard, on the admin connections that the master passes to it.

It imports inside functions, so that the template does not hand an event loop to every other worker.
"""

from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

from prefork.process.channel import Message
from prefork.worker import serving
from prefork.worker.runtime import Runtime

if TYPE_CHECKING:
    import asyncio


class MasterLink:
    """Asks the master for reports, which come back in the order of asking."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._asked: deque[asyncio.Future[Message]] = deque()
        runtime.on("dashboard-report", lambda message: self._asked.popleft().set_result(message["report"]))

    async def status(self) -> Message:
        return await self._ask({"op": "dashboard-status"})

    async def history(self, span: int) -> Message:
        return await self._ask({"op": "dashboard-history", "span": span})

    async def _ask(self, question: Message) -> Message:
        import asyncio

        self._asked.append(answer := asyncio.get_running_loop().create_future())
        self._runtime.send(question)
        return dict(await asyncio.shield(answer))


def run(runtime: Runtime) -> None:
    from prefork.adapters.asgi import AsgiAdapter
    from prefork.jobs.web.dashboard import Dashboard
    from prefork.jobs.web.guard import Guard, is_loopback
    from prefork.worker.job import load as load_queue
    from prefork.worker.serving_async import serve_async

    queue = load_queue(runtime.order["app"]) if runtime.order["app"] else None
    host, port = runtime.order["addresses"][0]
    app = Dashboard(
        queue,
        MasterLink(runtime),
        Guard(runtime.settings.admin_token, local=port is None or is_loopback(host)),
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
