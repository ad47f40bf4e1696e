"""The worker that relays requests to backends. The master tells it who they are."""

import os

from prefork.config import Settings
from prefork.proxy import routes
from prefork.proxy.app import Proxy
from prefork.server.lane import Lane
from prefork.server.request import App
from prefork.worker import serving
from prefork.worker.runtime import Runtime


def prepare(settings: Settings) -> None:
    routes.parse(settings.route)
    serving.prepare(settings)


def run(runtime: Runtime) -> None:
    def make_app(lane: Lane) -> App:
        proxy = Proxy(lane.settings, lane.reactor)
        runtime.on("backends", lambda message: proxy.update(message["target"], message["backends"]))
        return serving.with_static(lane, proxy.serve)

    # The master closes this pipe once it has sent the first lists, so they are heard before "go".
    os.read(runtime.fds["briefed"], 1)
    os.close(runtime.fds["briefed"])
    serving.serve_blocking(runtime, serving.make_site(runtime), make_app, blocking=False)
