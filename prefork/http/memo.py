"""A bounded cache of what follows from the *names* of headers. No value is ever remembered."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

_CAPACITY = 1024


class Memo(dict[K, V]):
    """`memo[key]` is `compute(key)`, for the price of one look-up in C. A key that is not `small` is not kept."""

    __slots__ = ("_compute", "_small")

    def __init__(self, compute: Callable[[K], V], small: Callable[[K], bool]) -> None:
        self._compute = compute
        self._small = small

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if self._small(key):
            if len(self) >= _CAPACITY:
                self.clear()  # The common keys are soon back, and a hit need not pay for any bookkeeping.
            self[key] = value
        return value


def few_names(names: tuple[str | bytes, ...]) -> bool:
    return len(names) <= 64 and sum(map(len, names)) <= 1024
