"""An app's kind is told rightly, or not at all."""

from functools import partial, wraps

import pytest
from asgiref.wsgi import WsgiToAsgi
from fastapi import FastAPI
from flask import Flask
from sentry_sdk.integrations.asgi import SentryAsgiMiddleware
from sentry_sdk.integrations.wsgi import SentryWsgiMiddleware
from starlette.endpoints import HTTPEndpoint
from werkzeug.local import LocalProxy

from prefork import PreforkError
from prefork.worker.interfaces import detect_interface


def handler(request): ...
async def async_handler(request): ...
def wsgi(environ, start_response): ...
async def asgi(scope, receive, send): ...
async def configured(config, scope, receive, send): ...
async def async_anything(*arguments): ...
async def async_pair(one, two): ...
def create_app(config): ...


def decorated(function):
    return wraps(function)(lambda *arguments, **keywords: function(*arguments, **keywords))


@wraps(wsgi)
async def bridge(scope, receive, send): ...


class WithDecoratedCall:
    @decorated
    async def __call__(self, scope, receive, send): ...


class Opaque:
    def __call__(self, *arguments): ...


PLAIN = {"handler": handler, "async-handler": async_handler, "wsgi": wsgi, "asgi": asgi}


@pytest.mark.parametrize("kind", PLAIN)
@pytest.mark.parametrize("wrap", [lambda app: app, decorated, partial, lambda app: partial(decorated(app))])
def test_a_wrapper_has_the_kind_of_what_it_wraps(kind, wrap):
    assert detect_interface(wrap(PLAIN[kind]), "app:app") == kind


@pytest.mark.parametrize(
    ("app", "kind"),
    [
        (SentryAsgiMiddleware(FastAPI()), "asgi"),
        (SentryWsgiMiddleware(Flask("app")), "wsgi"),
        (WsgiToAsgi(wsgi), "asgi"),
        (HTTPEndpoint, "asgi"),
        (WithDecoratedCall(), "asgi"),
        (bridge, "asgi"),
        (partial(configured, None), "asgi"),
        (lambda scope, *rest: None, "asgi"),
        (lambda env, start_response=None: None, "wsgi"),
        (lambda e, s: None, "wsgi"),
        (lambda request, *more: None, "handler"),
        (lambda _: None, "handler"),
    ],
)
def test_the_outermost_layer_that_says_anything_decides(app, kind):
    assert detect_interface(app, "app:app") == kind


def test_a_proxy_has_the_kind_of_what_it_stands_for():
    assert detect_interface(LocalProxy(lambda: Flask("app")), "app:app") == "wsgi"


@pytest.mark.parametrize(
    "app",
    [
        Opaque(),
        async_anything,
        async_pair,
        create_app,
        Flask,
        lambda *arguments: None,
        lambda first, *rest: None,
        lambda scope: None,
        lambda event, context: None,
        lambda request, pk: None,
    ],
)
def test_in_doubt_the_flag_is_named(app):
    with pytest.raises(PreforkError, match="--interface"):
        detect_interface(app, "app:app")
