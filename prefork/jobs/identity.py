"""What makes two calls the same job, and which key a call's limits are counted by.

Both go by the names of the arguments, however the call was spelled. A task's `Outline` is kept in the
store, so a producer that lacks the task's code comes to the same answers.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from prefork.jobs.errors import InvalidJob
from prefork.jobs.model import Limit

MAX_KEY = 200

canonical = json.JSONEncoder(sort_keys=True).encode


class Outline(NamedTuple):
    """What a process needs to know of a task that it cannot import. Values here are plain JSON."""

    names: Sequence[str] = ()  # of the positional parameters
    defaults: Mapping[str, str] = {}  # as canonical JSON
    unique: str | bool = False
    key: str | None = None
    concurrency: int | None = None
    rate: str | None = None
    interval: float = 0.0

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def decode(cls, text: str | None) -> "Outline":
        return cls(**{name: value for name, value in json.loads(text or "{}").items() if name in cls._fields})

    @property
    def limit(self) -> Limit | None:
        limited = self.concurrency or self.interval
        return Limit(self.concurrency or 0, self.interval, bool(self.key)) if limited else None

    def key_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        if self.key is None:
            return None
        named = self._named(args, kwargs)
        text = canonical(named[self.key]) if self.key in named else self.defaults.get(self.key)
        if text is None:
            raise InvalidJob(f"The task's limits are counted by its argument '{self.key}', which is missing.")
        return text if len(text) <= MAX_KEY else _digest(text)

    def unique_keys(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
        """The call's key; then those that it would have got before the outline was in the store."""
        spelled, extra = self._named(args, kwargs), list(args[len(self.names) :])
        # Before extra positional arguments a default stays, or they could be taken for the named ones.
        defaults = {name: text for name, text in self.defaults.items() if not (extra and name in self.names)}
        named = {name: value for name, value in spelled.items() if canonical(value) != defaults.get(name)}
        complete = {name: json.loads(text) for name, text in self.defaults.items()} | named
        forms: list[object] = [[named, extra], [spelled, extra], [complete, extra], [kwargs, args]]
        for values in (named, complete):
            leading = next((n for n, name in enumerate(self.names) if name not in values), len(self.names))
            for count in () if extra else range(1, leading + 1):
                rest = {name: value for name, value in values.items() if name not in self.names[:count]}
                forms.append([rest, [values[name] for name in self.names[:count]]])
        return [_digest(text) for text in dict.fromkeys(map(canonical, forms))]

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, args, strict=False)) | dict(kwargs)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
