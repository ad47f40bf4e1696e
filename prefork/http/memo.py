"""A bounded cache that costs one dictionary look-up, made in C, on a hit."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

CAPACITY = 1024


class Memo(dict[K, V]):
    """`compute` returns a value, and whether it may be kept: secrets and large values may not."""

    __slots__ = ("_compute",)

    def __init__(self, compute: Callable[[K], tuple[V, bool]]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> V:
        value, keep = self._compute(key)
        if keep:
            if len(self) >= CAPACITY:
                self.clear()
            self[key] = value
        return value
