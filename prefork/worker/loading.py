"""Finding the object that `module:name` or `module:factory(arguments)` means, and explaining why it cannot be."""

import ast
import importlib
import inspect
import os
import pkgutil
import traceback
from functools import cache
from types import ModuleType
from typing import Any

from prefork import log
from prefork.config.values import suggestion
from prefork.errors import PreforkError

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@cache
def load(spec: str) -> Any:
    module_name, _, expression = spec.partition(":")
    if module_name.endswith(".py") or "/" in module_name:
        dotted = module_name.removeprefix("./").removesuffix(".py").replace("/", ".")
        raise PreforkError(
            f"'{module_name}' is a file; name a module. Did you mean '{dotted}:{expression or 'app'}'?"
        )
    if not all(part.replace("-", "_").isidentifier() for part in module_name.split(".")):
        raise PreforkError(f"'{spec}' is not of the form MODULE:NAME, such as app:handler.")
    path, call = _parse(spec, expression or "application")
    module = _import(module_name, expression)
    found: Any = module
    for name in path:
        if not hasattr(found, name):
            raise _no_attribute(module, found, name, named=bool(expression))
        found = getattr(found, name)
    if call:
        found = found(*call[0], **call[1])
    log.revive()
    return found


def _parse(spec: str, expression: str) -> tuple[list[str], tuple[list[Any], dict[Any, Any]] | None]:
    try:
        node, call = ast.parse(expression, mode="eval").body, None
        if isinstance(node, ast.Call):
            keywords = {each.arg: ast.literal_eval(each.value) for each in node.keywords}
            call = ([*map(ast.literal_eval, node.args)], keywords)
            node = node.func
        path = ast.unparse(node).split(".")
        if all(map(str.isidentifier, path)):
            return path, call
    except (SyntaxError, ValueError):
        pass
    raise PreforkError(
        f"'{spec}' is not of the form MODULE:NAME, or MODULE:FACTORY() with literal arguments."
    )


def _import(name: str, expression: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The app's own import failed.
        parent = name.rpartition(".")[0]
        prefix = parent and parent + "."
        nearby = (each.name for each in pkgutil.iter_modules([parent.replace(".", "/") or "."], prefix))
        near = suggestion(name, nearby).replace("'?", f":{expression}'?" if expression else "'?")
        raise PreforkError(
            f"There is no module '{name}' in {os.getcwd()} or among installed packages.{near}"
        ) from None


def _no_attribute(module: ModuleType, owner: object, name: str, named: bool) -> PreforkError:
    form = module.__name__ + ":{}"
    candidates = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
    if not named:
        near = suggestion("app", candidates, form) or suggestion("handler", candidates, form)
        return PreforkError(f"Say what to run in '{module.__name__}', as MODULE:NAME.{near}")
    if owner is not module:
        return PreforkError(f"{owner!r} has no attribute '{name}'.{suggestion(name, dir(owner))}")
    where = os.path.basename(module.__file__ or "") if not hasattr(module, "__path__") else module.__name__
    return PreforkError(f"{where} has no attribute '{name}'.{suggestion(name, vars(module), form)}")


def detect_interface(app: Any, spec: str) -> str:
    """One argument makes a handler, two a WSGI app, and three an ASGI app."""
    if not callable(app):
        raise PreforkError(f"'{spec}' is not callable: its type is {type(app).__name__}.")
    try:
        signature = inspect.signature(app)
    except (TypeError, ValueError):
        signature = inspect.signature(lambda *_: None)
    takes = [count for count in range(4) if _accepts(signature, count)]
    layers = (app, inspect.unwrap(app), type(app).__call__)
    is_async = any(map(inspect.iscoroutinefunction, layers))
    if takes[:1] == [0] and len(takes) < 4 and not is_async:
        raise PreforkError(
            f"'{spec}' needs no argument, so it looks like a factory. Did you mean '{spec}()'?"
        )
    if takes[:1] == [1]:
        return "async-handler" if is_async else "handler"
    if 3 in takes and (is_async or 2 not in takes):
        return "asgi"
    if 2 in takes and not is_async:
        return "wsgi"
    raise PreforkError(
        f"'{spec}' takes {signature}, which is not (request), (environ, start_response) or async "
        "(scope, receive, send). If it is one of these all the same, say which with --interface."
    )


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def describe(error: BaseException) -> str:
    """Our own errors are one sentence. The app's come with the part of the traceback that is the app's."""
    if isinstance(error, PreforkError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    theirs = [each for each in report.stack if not each.filename.startswith((_PACKAGE, "<frozen importlib"))]
    theirs = [each for each in theirs if each.filename != importlib.__file__]
    if theirs or isinstance(error, SyntaxError):
        report.stack[:] = theirs
    return "".join(report.format()).rstrip()
