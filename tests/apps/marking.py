"""Django, Flask and FastAPI views that mark all that they can reach, and report any mark of another request.

MEMCACHED and REDIS are the addresses of real servers.
"""

import asyncio
import contextvars
import os
import time

import fastapi
import flask
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.cache import caches
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="test",
    CACHES={
        "default": {
            "BACKEND": "django.core.cache.backends.memcached.PyMemcacheCache",
            "LOCATION": os.environ["MEMCACHED"],
        },
        "redis": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": os.environ["REDIS"]},
    },
)
variable = contextvars.ContextVar("mark")


def mark(thing, name, where, seen=()):
    """Put `name` in every mutable thing that `thing` holds, and yield where another name was found."""
    if any(thing is each for each in seen):
        return
    if isinstance(thing, dict):
        if thing.setdefault("test.mark", name) != name:
            yield where
        for key, value in list(thing.items()):
            if key not in ("app", "router", "route", "endpoint") and not str(key).startswith("starlette."):
                yield from mark(value, name, f"{where}[{key}]", (*seen, thing))
    elif isinstance(thing, list):
        if any(each[0] == b"test-mark" and each[1] != name.encode() for each in thing):
            yield where
        thing.append((b"test-mark", name.encode()))


def look(name, **things):
    found = [place for where, thing in things.items() for place in mark(thing, name, where)]
    if variable.get(name) != name:
        found.append("context variable")
    variable.set(name)
    return found


def look_at_task(name):
    task = asyncio.current_task()
    found = ["task"] * (getattr(task, "mark", name) != name or task.get_name().startswith("user"))
    task.mark = name
    task.set_name(name)
    return found


def through_cache(name):
    cache = caches["default"]
    cache.set(name, name)
    time.sleep(0.001)
    return ["cache"] * (cache.get(name) != name)


def django_view(request, name):
    found = look(name, meta=request.META, scope=getattr(request, "scope", None))
    return JsonResponse(found + through_cache(name), safe=False)


def redis_client(request):
    client = caches["redis"]._cache.get_client()
    return JsonResponse(client.client_id(), safe=False)


urlpatterns = [path("redis", redis_client), path("<name>", django_view)]
django_wsgi, django_asgi = get_wsgi_application(), get_asgi_application()
flask_app, fastapi_app = flask.Flask(__name__), fastapi.FastAPI()


@flask_app.get("/<name>")
def flask_view(name):
    return look(name, environ=flask.request.environ, g=vars(flask.g)) + through_cache(name)


@fastapi_app.get("/{name}")
async def fastapi_view(request: fastapi.Request, name: str):
    found = look(name, scope=request.scope) + look_at_task(name)
    if name.endswith(("0", "5")):  # The rest never suspend.
        found += await asyncio.to_thread(through_cache, name)
    return found
