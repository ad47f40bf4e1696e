"""The worker that serves the user's app."""

from typing import Any

from prefork.config import Settings
from prefork.log import logger
from prefork.server.exchange import App
from prefork.server.handler import HandlerAdapter
from prefork.server.lane import Lane
from prefork.server.wsgi import WsgiAdapter
from prefork.worker import loading, serving
from prefork.worker.runtime import Runtime

prepare = serving.prepare


def preloaded(app: Any, settings: Settings) -> None:
    if _interface(app, settings) in ("asgi", "async-handler"):
        from prefork.server.aio import asgi, handler  # noqa: F401
        from prefork.worker import serving_async  # noqa: F401


def run(runtime: Runtime) -> None:
    app = runtime.load()
    interface = _interface(app, runtime.settings)
    site = serving.make_site(runtime)
    if interface == "wsgi":
        return serving.serve_blocking(
            runtime, site, lambda lane: _mounted(lane, WsgiAdapter(app, lane).serve)
        )
    if interface == "handler":
        return serving.serve_blocking(runtime, site, lambda lane: _mounted(lane, HandlerAdapter(app).serve))

    from prefork.server.aio.asgi import AsgiAdapter
    from prefork.server.aio.handler import AsyncHandlerAdapter
    from prefork.server.aio.lifespan import Lifespan
    from prefork.worker.serving_async import serve_async

    if runtime.settings.threads > 1 and runtime.id == 1:
        logger.warning("--threads has no effect on an asynchronous app.")
    if interface == "async-handler":
        return serve_async(
            runtime, site, lambda lane, eager: _mounted(lane, AsyncHandlerAdapter(app, eager).serve)
        )
    lifespan = Lifespan(app)
    serve_async(
        runtime,
        site,
        lambda lane, eager: _mounted(lane, AsgiAdapter(app, lane, eager, lifespan.state).serve),
        lifespan,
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
