"""Puts `--jobs-path` in front of an HTTP worker's app."""

from functools import cache

from prefork.jobs.web.path import JobsPath
from prefork.server.lane import Lane
from prefork.server.request import App
from prefork.worker.job import load as load_queue


def make_routes(lane: Lane, app: App) -> App:
    return _shared(lane.settings.jobs, lane.settings.jobs_path).before(app, lane.reactor, lane.blocking)


@cache
def _shared(queue: str, prefix: str) -> JobsPath:
    return JobsPath(load_queue(queue), prefix)
