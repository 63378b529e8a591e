"""Measures the memory that a run really holds, by watching arrays die. It trusts no plan."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from factfold.ir import Array


class Meter:
    """The bytes of the storages that a run has made and that anything still refers to."""

    def __init__(self) -> None:
        self.live = self.peak = 0
        self._watched: dict[int, weakref.ref[Array]] = {}

    def knows(self, storage: Array) -> bool:
        return id(storage) in self._watched

    def watch(self, data: Iterable[Any], *, counted: bool = True) -> None:
        for storage in map(storage_of, arrays_in(data)):
            if not self.knows(storage):
                self._add(storage, storage.nbytes if counted else 0)
        self.peak = max(self.peak, self.live)

    def _add(self, storage: Array, size: int) -> None:
        key = id(storage)

        def release(_: object) -> None:
            self.live -= size
            del self._watched[key]

        self.live += size
        self._watched[key] = weakref.ref(storage, release)


def arrays_in(data: Iterable[Any]) -> Iterator[Array]:
    """Yield the arrays among ``data``, looking inside lists and tuples."""
    stack, seen = list(data), set()
    while stack:
        item = stack.pop()
        if isinstance(item, np.ndarray):
            yield item
        elif isinstance(item, list | tuple) and id(item) not in seen:
            seen.add(id(item))
            stack += item


def storage_of(array: Array) -> Array:
    """Return the array whose memory ``array`` views."""
    link: Any = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            array = link
    return array
