"""Jobs in a Django project. Nothing else in prefork imports Django.

`queue` is there for projects that need no options of their own: `prefork work prefork.jobs.django:queue`.
"""

# mypy: disable-error-code="import-untyped, import-not-found"

import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import django
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.cache import caches
from django.db import close_old_connections, connections, reset_queries, transaction
from django.utils.module_loading import autodiscover_modules

from prefork.jobs.context import RunningJob
from prefork.jobs.queue import Queue

queue = Queue()


def set_up() -> None:
    """Load the project that DJANGO_SETTINGS_MODULE names, if any, with each app's tasks.py."""
    if os.environ.get("DJANGO_SETTINGS_MODULE"):
        if not apps.ready:
            django.setup()
        autodiscover_modules("tasks")


def look_after_connections(of: Queue) -> None:
    """In a worker: treat each job as Django treats a request. The app's own hooks run inside this."""
    if settings.configured:
        # Nobody is there to try again if a job meets a connection that died while the worker was idle.
        for database in settings.DATABASES.values():
            database["CONN_HEALTH_CHECKS"] = True
        connections.close_all()  # One that the import opened has read that setting already.
        of.hooks.around.insert(0, _as_a_request)
        of.hooks.around_async.insert(0, _as_an_async_request)


def on_commit(enqueue: Callable[[], object]) -> None:
    transaction.on_commit(enqueue)


def run_here(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """For inline mode: the coroutine's queries run on this thread, and so in the test's transaction."""

    async def run() -> Any:
        return await coroutine

    return async_to_sync(run)()


async def run_with_queries(function: Callable[[], Any]) -> Any:
    """For inline mode: on the thread where the caller's own queries run."""
    return await sync_to_async(function)()


@contextmanager
def _as_a_request(_job: RunningJob) -> Iterator[None]:
    reset_queries()
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()
        caches.close_all()


@asynccontextmanager
async def _as_an_async_request() -> AsyncIterator[None]:
    """The job's queries get a thread of their own, whose connections end with it."""
    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            await sync_to_async(connections.close_all)()
