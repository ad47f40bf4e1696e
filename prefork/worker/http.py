"""The worker that serves the user's app."""

from typing import Any

from prefork.adapters import wsgi_socket
from prefork.adapters.handler import HandlerAdapter
from prefork.adapters.wsgi import WsgiAdapter
from prefork.config import Settings
from prefork.log import logger
from prefork.server.lane import Lane
from prefork.server.request import App
from prefork.worker import loading, serving
from prefork.worker.runtime import Runtime

prepare = serving.prepare


def preloaded(app: Any, settings: Settings) -> None:
    if _interface(app, settings) in ("asgi", "async-handler"):
        from prefork.adapters import asgi, async_handler  # noqa: F401
        from prefork.worker import serving_async  # noqa: F401


def run(runtime: Runtime) -> None:
    app = runtime.load()
    settings, site = runtime.settings, serving.make_site(runtime)
    interface = _interface(app, settings)
    if interface == "wsgi":
        runtime.on("drain", lambda _message: wsgi_socket.recall_all())
        return serving.serve_blocking(
            runtime, site, lambda lane: _mounted(lane, WsgiAdapter(app, settings, site.space).serve)
        )
    if interface == "handler":
        return serving.serve_blocking(
            runtime, site, lambda lane: _mounted(lane, HandlerAdapter(app, site.space).serve)
        )

    from prefork.adapters.asgi import AsgiAdapter
    from prefork.adapters.async_handler import AsyncHandlerAdapter
    from prefork.adapters.lifespan import Lifespan
    from prefork.worker.serving_async import serve_async

    if settings.threads > 1 and runtime.id == 1:
        logger.warning("--threads has no effect on an asynchronous app.")
    if interface == "async-handler":
        return serve_async(
            runtime,
            site,
            lambda lane, tasks: _mounted(lane, AsyncHandlerAdapter(app, site.space, tasks).serve),
        )
    lifespan = Lifespan(app, required=settings.lifespan == "on")
    serve_async(
        runtime,
        site,
        lambda lane, tasks: _mounted(lane, AsgiAdapter(app, settings, tasks, lifespan.state).serve),
        None if settings.lifespan == "off" else lifespan,
    )


def _interface(app: Any, settings: Settings) -> str:
    return (
        loading.detect_interface(app, settings.app or "")
        if settings.interface == "auto"
        else settings.interface
    )


def _mounted(lane: Lane, app: App) -> App:
    """The app, behind whatever the server answers for itself."""
    settings = lane.settings
    if settings.jobs_path is not None:
        from prefork.worker.job_routes import make_routes

        app = make_routes(lane, app)
    return serving.with_static(lane, app)
