"""Values of the types that a task's annotations name, to and from what JSON can hold.

Only an annotation with something in it that JSON lacks gets a converter, so plain values pass as they
are, unchecked. msgspec converts, unless one of pydantic's types is inside; then pydantic does.
"""

import dataclasses
import enum
import inspect
import json
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

_RICH = (UUID, date, time, timedelta, Decimal, enum.Enum, bytes, set, frozenset, msgspec.Struct)
_PYDANTIC = ("__pydantic_validator__", "__get_pydantic_core_schema__")


class Converter:
    """Both ways may run the app's validators, and so raise anything. `forms` are ways to dump, best first."""

    def __init__(self, load: Callable[[Any], Any], *forms: Callable[[Any], Any]) -> None:
        self.load = load
        self._forms = forms

    def dump(self, value: Any) -> Any:
        """Refuses what would not come back equal, such as a masked secret or a subclass's own fields."""
        if is_plain(value):  # Such as a UUID's text, from the command line.
            value = self.load(value)
        refusal = ValueError(f"this {type(value).__name__} would not come back equal")
        for form in self._forms:
            try:
                plain = form(value)
                if _alike(value, self.load(plain)):
                    return plain
            except ValueError as error:
                refusal = error
        raise refusal


def _alike(given: Any, back: Any) -> bool:
    """Equal, or made of equal parts. A tuple may come back as a list."""
    if given == back:
        return True
    if isinstance(given, datetime) and isinstance(back, datetime):
        # In an hour that daylight saving repeats or skips, a time equals none of another zone (PEP 495).
        return given.isoformat() == back.isoformat()
    if isinstance(given, list | tuple) and isinstance(back, list | tuple):
        return len(given) == len(back) and all(map(_alike, given, back))
    if isinstance(given, dict) and isinstance(back, dict):
        return given.keys() == back.keys() and all(_alike(given[key], back[key]) for key in given)
    kind = type(given)
    if kind is not type(back):
        return False
    if (fields := _fields(given)) is not None:
        return _alike(fields, _fields(back))
    return not _has_equality(kind)  # Then nothing can tell.


def _has_equality(kind: Any) -> bool:
    return kind.__eq__ is not object.__eq__


def _fields(record: Any) -> list[Any] | None:
    if dataclasses.is_dataclass(record):
        return [getattr(record, field.name, None) for field in dataclasses.fields(record) if field.compare]
    if isinstance(record, msgspec.Struct):
        return list(msgspec.structs.astuple(record))
    if hasattr(record, "__pydantic_private__"):
        return [dict(record), record.__pydantic_private__]
    return None


def is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and is_plain(item) for key, item in value.items())
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (str, int, float, bool)


def converters(function: Callable[..., Any]) -> dict[str, Converter]:
    """By parameter, and "return". Each is resolved alone, since one may name what only a type checker imports."""
    signature = inspect.signature(function)
    written = {name: each.annotation for name, each in signature.parameters.items()}
    written["return"] = signature.return_annotation
    inner = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(inner, "__globals__", None) or getattr(type(inner).__call__, "__globals__", {})
    found = {}
    for name, annotation in written.items():
        try:
            hint = typing.get_type_hints(
                SimpleNamespace(__annotations__={name: annotation}), scope, None, True
            )[name]
            if converter := _converter(hint, is_result=name == "return"):
                found[name] = converter
        except Exception:
            continue  # Then only plain values will do, and any other is refused by name.
    return found


def _converter(hint: Any, *, is_result: bool) -> Converter | None:
    classes = list(_classes_in(hint, set()))
    if "pydantic" in sys.modules and any(hasattr(each, mark) for each in classes for mark in _PYDANTIC):
        return _pydantic_converter(sys.modules["pydantic"].TypeAdapter(hint), is_result=is_result)
    if not any(issubclass(each, _RICH) or dataclasses.is_dataclass(each) for each in classes):
        return None
    decoder = msgspec.json.Decoder(hint)
    # A set has to come out the same in every process, for unique keys. Otherwise dicts keep their order.
    encoder = msgspec.json.Encoder(order="deterministic" if {set, frozenset} & set(classes) else None)

    def load(plain: Any) -> Any:
        try:
            return decoder.decode(json.dumps(plain, allow_nan=False))
        except msgspec.MsgspecError as error:
            raise ValueError(error) from None

    return Converter(load, lambda value: json.loads(encoder.encode(value)))


def _pydantic_converter(adapter: Any, *, is_result: bool) -> Converter:
    """Fields go by their aliases, unless those only work one way.

    An argument's unset fields stay unset, or a task that applies a partial update would blank them. A result
    has them all, for those who read its JSON.
    """

    def dump(value: Any, *, whole: bool, by_alias: bool) -> Any:
        exclude = None if whole else _unset_in(value) or None
        write = partial(
            adapter.dump_python, exclude=exclude, by_alias=by_alias, round_trip=True, warnings=False
        )
        plain = write(value, mode="json")
        with suppress(TypeError):  # A set of models has no such form, as dicts cannot be in a set.
            _sort_sets(write(value), plain)
        return plain

    # pydantic has this from 2.11.
    names = {"by_name": True} if "by_name" in inspect.signature(adapter.validate_json).parameters else {}
    return Converter(
        lambda plain: adapter.validate_json(json.dumps(plain), **names),
        *(
            partial(dump, whole=whole, by_alias=by_alias)
            for whole in ([True] if is_result else [False, True])
            for by_alias in (True, False)
        ),
    )


def _unset_in(value: Any) -> dict[Any, Any]:
    """The unset fields that loading would fill in alike, at any depth, as pydantic's `exclude` takes them."""
    unset = {}
    parts: Iterable[tuple[Any, Any]] = ()
    if getattr(value, "__pydantic_root_model__", False):
        return _unset_in(value.root)
    if hasattr(value, "model_fields_set"):
        parts = list(value)
        for name, field in type(value).model_fields.items():
            is_constant = field.default_factory in (None, list, dict, set)
            is_tag = typing.get_origin(field.annotation) is typing.Literal  # A union needs it.
            if name not in value.model_fields_set and is_constant and not is_tag:
                unset[name] = getattr(value, name, None) == field.get_default(call_default_factory=True)
    elif dataclasses.is_dataclass(value):
        parts = [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    return {key: inner for key, part in parts if (inner := unset.get(key) or _unset_in(part))}


def _sort_sets(value: Any, plain: Any) -> None:
    """Sort each list in `plain` that stands for a set in `value`, which pydantic leaves in this process's order."""
    if isinstance(value, set | frozenset) and isinstance(plain, list):
        plain.sort(key=json.dumps)
    elif isinstance(value, dict) and isinstance(plain, dict):
        _sort_sets(list(value.values()), list(plain.values()))
    elif isinstance(value, list | tuple) and isinstance(plain, list):
        for pair in zip(value, plain, strict=False):
            _sort_sets(*pair)


def _classes_in(hint: Any, seen: set[int]) -> Iterator[type]:
    if id(hint) in seen:
        return
    seen.add(id(hint))
    origin = typing.get_origin(hint) or hint
    parts = [*typing.get_args(hint), getattr(hint, "__supertype__", None), getattr(hint, "__value__", None)]
    if isinstance(origin, type):
        yield origin
        is_record = dataclasses.is_dataclass(origin) or issubclass(origin, dict | tuple)
        if is_record and not hasattr(origin, "__pydantic_validator__"):
            parts += typing.get_type_hints(origin).values()
    elif isinstance(origin, enum.Enum):  # in a Literal
        yield type(origin)
    for part in filter(None, parts):
        yield from _classes_in(part, seen)
