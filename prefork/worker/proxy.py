"""The worker that relays requests to backends. The master tells it who they are."""

import os

from prefork.config import Settings
from prefork.process.backend_board import BackendBoard
from prefork.proxy import routes
from prefork.proxy.app import Proxy
from prefork.server.lane import Lane
from prefork.server.request import App
from prefork.worker import serving
from prefork.worker.runtime import Runtime


def prepare(settings: Settings) -> None:
    for route in routes.parse(settings.route):
        if route.target.tls:
            from prefork.proxy.secure import verifier_for

            verifier_for(route.target)
    serving.prepare(settings)


def run(runtime: Runtime) -> None:
    def make_app(lane: Lane) -> App:
        board = BackendBoard(runtime.fds.get("backends", -1))
        log = lane.site.access_log
        proxy = Proxy(lane.settings, lane.reactor, board, log.add_backends() if log else None)
        runtime.on("backends", lambda message: proxy.update(message["target"], message["backends"]))
        app = serving.with_static(lane, proxy.serve)
        if lane.settings.compress:
            from prefork.adapters.compress import compressing

            app = compressing(app)
        return app

    # The master closes this pipe once it has sent the first lists, so they are heard before "go".
    os.read(runtime.fds["briefed"], 1)
    os.close(runtime.fds["briefed"])
    serving.serve_blocking(runtime, serving.make_site(runtime), make_app, blocking=False)
