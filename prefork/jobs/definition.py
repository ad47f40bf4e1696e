"""A task's function, and the options that belong to the task and not to one job."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict

from prefork.jobs import rules
from prefork.jobs.errors import InvalidJob
from prefork.jobs.identity import Outline, canonical
from prefork.jobs.schedules import Timing

if TYPE_CHECKING:
    from prefork.jobs.annotations import Converter

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


class TaskOptions(TypedDict, total=False):
    name: str | None
    concurrency: int | None
    rate: str | None
    key: str | None
    retry_on: type[BaseException] | tuple[type[BaseException], ...] | None
    cron: str | None
    every: rules.Seconds | None
    timezone: str | None
    overlap: bool


class Definition:
    def __init__(
        self, name: str, function: Callable[..., Any], options: TaskOptions, unique: str | bool
    ) -> None:
        self.name = name
        self.function = function
        self.retry_on = _exception_classes(options.get("retry_on"))
        self.timing = Timing.of(options.get("cron"), options.get("every"), options.get("timezone"))
        self.overlap = options.get("overlap", False)
        self.key = options.get("key")
        self._signature = inspect.signature(function, follow_wrapped=False)
        self._parameters = inspect.signature(function).parameters
        self._good_calls: set[tuple[object, ...]] = set()
        self.names = [p.name for p in self._parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        concurrency, rate = options.get("concurrency"), options.get("rate")
        self._outline = Outline(
            self.names,
            unique=unique,
            key=self.key,
            concurrency=None if concurrency is None else rules.at_least_one("concurrency", concurrency),
            rate=rate,
            interval=0.0 if rate is None else rules.interval_of(rate),
        )
        self.limit = self._outline.limit
        self._check_key()
        if self.timing:
            self.check_call((), {}, "A periodic task's arguments, which are none,")

    @cached_property
    def outline(self) -> Outline:
        defaults = {}
        for name, parameter in self._parameters.items():
            if (value := parameter.default) is not parameter.empty:
                with suppress(Exception):  # No call can spell such a default.
                    converter = self._converters.get(name)
                    defaults[name] = canonical(
                        converter.dump(value) if converter and value is not None else value
                    )
        return self._outline._replace(defaults=defaults)

    @cached_property
    def _converters(self) -> dict[str, "Converter"]:
        """Made on first use, when the names in the annotations have all been defined."""
        from prefork.jobs.annotations import converters

        return converters(self.function)

    def is_same_as(self, other: "Definition") -> bool:
        """True also for a module that is run twice, as a script is that imports itself; never for a factory's."""
        if self.function == other.function:
            return True
        ours, theirs = (getattr(inspect.unwrap(each.function), "__code__", None) for each in (self, other))
        if ours is None or theirs is None or ours is theirs:
            return False
        return (ours.co_filename, ours.co_qualname, ours.co_firstlineno) == (
            *(theirs.co_filename, theirs.co_qualname, theirs.co_firstlineno),
        )

    def check_call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], which: str = "These arguments"
    ) -> None:
        shape = (len(args), *kwargs)
        if shape not in self._good_calls:
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise InvalidJob(f"{which} do not fit {self.name}{self._signature}: {error}.") from None
            if len(self._good_calls) < 64:
                self._good_calls.add(shape)

    def dump_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return self._convert("dump", args, kwargs) if self._converters else (args, kwargs)

    def load_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return self._convert("load", args, kwargs) if self._converters else (args, kwargs)

    def dump_result(self, value: Any) -> Any:
        """A plain result is kept even if it belies the annotation: the work is done."""
        if converter := self._converters.get("return"):
            from prefork.jobs.annotations import is_plain

            try:
                return converter.dump(value)
            except Exception as error:
                if not is_plain(value):
                    raise InvalidJob(f"The task's result does not fit its annotation: {error}.") from None
        return value

    def load_result(self, plain: Any) -> Any:
        if converter := self._converters.get("return"):
            with suppress(Exception):
                return converter.load(plain)
        return plain

    def _convert(self, way: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        def convert(name: str, value: Any) -> Any:
            if value is None or name not in self._converters:
                return value
            try:
                return getattr(self._converters[name], way)(value)
            except Exception as error:
                raise InvalidJob(
                    f"Argument '{name}' of {self.name} does not fit its annotation: {error}."
                ) from None

        star = self._starred(inspect.Parameter.VAR_POSITIONAL)
        stars = self._starred(inspect.Parameter.VAR_KEYWORD)
        return (
            [convert(self.names[n] if n < len(self.names) else star, value) for n, value in enumerate(args)],
            {
                name: convert(name if name in self._parameters else stars, value)
                for name, value in kwargs.items()
            },
        )

    def _starred(self, kind: object) -> str:
        return next((name for name, each in self._parameters.items() if each.kind is kind), "")

    def _check_key(self) -> None:
        if self.key is None:
            return
        if not self.limit:
            raise InvalidJob("key says what concurrency or rate is counted by, so give one of those too.")
        if self.key not in self._parameters and not self._starred(inspect.Parameter.VAR_KEYWORD):
            raise InvalidJob(f"key must name a parameter of {self.name}{self._signature}, not {self.key!r}.")


def _exception_classes(given: Any) -> tuple[type[BaseException], ...] | None:
    if given is None:
        return None
    classes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise InvalidJob(f"retry_on must be an exception's class, or a tuple of them, not {given!r}.")
    return classes
