"""Finding the object that `module:name` or `module:factory(arguments)` means, and explaining why it cannot be."""

import ast
import importlib
import os
import pkgutil
import traceback
from functools import cache
from types import ModuleType
from typing import Any

from prefork import log
from prefork.config.values import suggestion
from prefork.errors import PreforkError
from prefork.worker import main_module
from prefork.worker.interfaces import detect_interface as detect_interface

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@cache
def load(spec: str) -> Any:
    if spec == main_module.NAME:
        log.revive()
        return main_module.offered
    module_name, _, expression = spec.partition(":")
    if module_name.endswith(".py") or "/" in module_name:
        dotted = module_name.removeprefix("./").removesuffix(".py").replace("/", ".")
        raise PreforkError(
            f"'{module_name}' is a file; name a module. Did you mean '{dotted}:{expression or 'app'}'?"
        )
    if not all(part.replace("-", "_").isidentifier() for part in module_name.split(".")):
        raise PreforkError(f"'{spec}' is not of the form MODULE:NAME, such as app:handler.")
    path, call = _parse(spec, expression or "application")
    module = main_module.imported() if module_name == main_module.NAME else _import(module_name, expression)
    found: Any = module
    for name in path:
        if not hasattr(found, name):
            raise _no_attribute(module, found, name, named=bool(expression))
        found = getattr(found, name)
    if call:
        found = found(*call[0], **call[1])
    log.revive()
    return found


def import_module(name: str, flag: str) -> ModuleType:
    """The module that `flag` names."""
    if name.endswith(".py") or not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        dotted = name.partition(":")[0].removeprefix("./").removesuffix(".py").replace("/", ".")
        raise PreforkError(f"{flag} takes the name of a module, not '{name}'. Did you mean '{dotted}'?")
    return main_module.imported() if name == main_module.NAME else _import(name, "")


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
