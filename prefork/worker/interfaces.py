"""Telling what kind of app an object is, without calling it. In doubt the answer is an error, never a guess.

    (request)                  a handler, plain or async
    (environ, start_response)  WSGI
    (scope, receive, send)     ASGI

A wrapper that takes `*args` says nothing, so what it declares that it wraps is asked in its place.
"""

import inspect
from collections.abc import Iterator
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from prefork.errors import PreforkError

_COUNTS = {"handler": 1, "wsgi": 2, "asgi": 3}
_FIRST_PARAMETERS = {"request": "handler", "req": "handler", "environ": "wsgi", "scope": "asgi"}
_FACTORY_PREFIXES = ("create_app", "make_app", "build_app", "get_app", "init_app", "app_factory")
_MOST_LAYERS = 50


def detect_interface(app: Any, spec: str) -> str:
    """handler, async-handler, wsgi or asgi. `spec` names the app in errors."""
    if not callable(app):
        raise PreforkError(f"'{spec}' is not callable: its type is {type(app).__name__}.")
    layers = list(_layers(app))
    for depth, layer in enumerate(layers, 1):
        if signature := _telling_signature(layer):
            outer = layers[:depth]
            break
    else:
        raise PreforkError(
            f"'{spec}' takes any arguments, so its kind cannot be told. Say which it is with --interface: "
            "wsgi, asgi, handler or async-handler."
        )
    is_async = any(map(inspect.iscoroutinefunction, outer))
    _refuse_lookalikes(app, spec, signature, is_async)
    kind = _kind_of(signature)
    if kind == "handler":  # A plain decorator passes on the coroutine that it gets.
        return "async-handler" if any(map(inspect.iscoroutinefunction, layers)) else kind
    if kind == "asgi" or (kind == "wsgi" and not is_async):
        return kind
    raise PreforkError(
        f"'{spec}' takes {signature}, which is not (request), (environ, start_response) or async "
        "(scope, receive, send). If it is one of these all the same, say which with --interface."
    )


def _layers(app: Any) -> Iterator[Any]:
    """What a call passes through, from the outside in, as far as that is declared."""
    for _ in range(_MOST_LAYERS):
        if inspect.isroutine(app) or isinstance(app, type | partial):
            yield app
        else:
            # Through the instance, since some middleware chooses its `__call__` when it is made.
            yield (method := app.__call__)
            if app.__class__ is not type(app):  # a proxy, which gives the class of what it stands for
                yield partial(app.__class__.__call__, app)
            app = method if hasattr(method, "__wrapped__") else app
        wrapped = app.func if isinstance(app, partial) else getattr(app, "__wrapped__", None)
        if not callable(wrapped):
            return
        app = (
            wrapped.__get__(app.__self__)
            if inspect.ismethod(app) and inspect.isfunction(wrapped)
            else wrapped
        )


def _telling_signature(layer: Any) -> Signature | None:
    """None if it has no parameter but `*args` and keywords."""
    try:
        signature = inspect.signature(layer, follow_wrapped=False)
    except (TypeError, ValueError):
        return None
    first = next(iter(signature.parameters.values()), None)
    return None if first and first.kind is Parameter.VAR_POSITIONAL else signature


def _kind_of(signature: Signature) -> str | None:
    """By the number of arguments that it needs. The usual names may choose among those it takes, or object."""
    possible = [kind for kind, count in _COUNTS.items() if _accepts(signature, count)]
    names = [name.lstrip("_") for name in signature.parameters]
    if not possible or names[:2] == ["event", "context"]:  # AWS Lambda's
        return None
    if names[1:2] == ["start_response"]:
        names[0] = "environ"
    if named := _FIRST_PARAMETERS.get(names[0]):
        return named if named in possible else None
    takes_any = any(each.kind is Parameter.VAR_POSITIONAL for each in signature.parameters.values())
    return None if takes_any and len(possible) > 1 else possible[0]


def _refuse_lookalikes(app: Any, spec: str, signature: Signature, is_async: bool) -> None:
    first = next(iter(signature.parameters), "").lstrip("_")
    usual = first in _FIRST_PARAMETERS
    if _accepts(signature, 0) and not (is_async or usual):
        raise PreforkError(
            f"'{spec}' needs no argument, so it looks like a factory. Did you mean '{spec}()'?"
        )
    named_like_one = inspect.isfunction(app) and app.__name__.startswith(_FACTORY_PREFIXES)
    if not usual and (named_like_one or (isinstance(app, type) and _accepts(signature, 1))):
        raise PreforkError(
            f"'{spec}' takes {signature}, and looks like a factory. Give its arguments, as in '{spec}(...)', "
            "or say what kind of app it is with --interface."
        )
    if first == "scope" and not _accepts(signature, 3):
        raise PreforkError(
            f"'{spec}' takes {signature}, as an app for ASGI 2 does. Wrap it in "
            "asgiref.compatibility.guarantee_single_callable, or say what it is with --interface."
        )
    if any(each.__module__ == "tornado.web" for each in type(app).__mro__):
        raise PreforkError(f"'{spec}' is a Tornado app, which is of no kind that --interface has.")


def _accepts(signature: Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True
