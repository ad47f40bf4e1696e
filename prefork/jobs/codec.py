"""Arguments and results as JSON. What would not come back as it went in is refused, by name."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, AnyStr

import msgspec

from prefork.jobs.errors import InvalidJob

MAX_BYTES = 1 << 20
"""For all of a job's arguments together, and for its result."""

MAX_DEPTH = 200
"""Of lists and dicts. Whatever was stored can then be read again from deep inside any app."""

_SCALARS = frozenset({str, int, float, bool, type(None)})
# msgspec is several times as quick, but writes what it should refuse, such as NaN. With these it cannot go wrong.
_SIMPLE = _SCALARS - {float}
_dump_simple = msgspec.json.Encoder().encode
_UNFIT = (TypeError, ValueError, RecursionError)

dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def encode_arguments(task: str, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """`names` are the task's positional parameters, for the error message."""
    try:
        if _SIMPLE.issuperset(map(type, [*args, *kwargs.values()] if kwargs else args)) and {str}.issuperset(
            map(type, kwargs)
        ):
            return _bounded(_dump_simple((args, kwargs))).decode()
        text = _encode((args, kwargs))
        if text.count("{") > 1:  # One is for kwargs.
            _check_keys((args, kwargs))
    except _UNFIT as error:
        named = {names[n] if n < len(names) else f"#{n + 1}": value for n, value in enumerate(args)}
        raise _blame(task, {**named, **kwargs}, error) from None
    return text


def encode_result(value: Any) -> str:
    try:
        if type(value) in _SIMPLE:
            return _bounded(_dump_simple(value)).decode()
        return _encode([[value]])[2:-2]  # wrapped as an argument is, for the same limits
    except _UNFIT as error:
        raise InvalidJob(f"The task's result cannot be stored as JSON: {error}.") from None


def clip(text: str, most: int) -> str:
    """Text of bounded length that any store can hold. Both ends are kept, as a traceback needs."""
    if len(text) > most:
        text = f"{text[: most // 2]} … {text[-(most // 2) :]}"
    return text.encode(errors="backslashreplace").decode()


def _bounded(data: AnyStr) -> AnyStr:
    if len(data) > MAX_BYTES:
        raise ValueError(f"{len(data):,} bytes is over the limit of 1 MiB, so pass a path or an id instead")
    return data


def _encode(value: Any) -> str:
    text = dumps(value)
    size = len(_bounded(text) if text.isascii() else _bounded(text.encode()))
    if size > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH:
        _check_depth(value)
    return text


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 3):  # Arguments come wrapped in two levels of their own.
        containers = [each for each in level if isinstance(each, dict | list | tuple)]
        if not containers:
            return
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _check_keys(container: Any) -> None:
    """JSON would silently turn {1: x} into {"1": x}."""
    if isinstance(container, dict):
        for key in container:
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} is not a string")
        container = container.values()
    for item in container:
        if type(item) not in _SCALARS and isinstance(item, dict | list | tuple):
            _check_keys(item)


def _blame(task: str, arguments: dict[str, Any], error: Exception) -> InvalidJob:
    for name, value in arguments.items():
        try:
            _encode([[value]])
            _check_keys([value])
        except _UNFIT as cause:
            return InvalidJob(f"Argument '{name}' of {task} cannot be stored as JSON: {cause}.")
    return InvalidJob(f"The arguments of {task} cannot be stored as JSON: {error}.")
